# One site on two hosts, with PostgreSQL. docs/hosts.md says how to start it.
name: insitu

x-daemon: &daemon
  build:
    context: ..
    dockerfile: packaging/Containerfile
  restart: unless-stopped
  stop_grace_period: 30s
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  configs:
    - source: settings
      target: /var/lib/insitu/site.toml

services:
  postgres:
    image: docker.io/library/postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_PASSWORD_FILE: /run/secrets/superuser_password
    secrets: [superuser_password, database_password]
    configs:
      - source: database
        target: /docker-entrypoint-initdb.d/insitu.sql
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 2s
      retries: 60

  # Holds the site's keys. Run admins' commands here.
  first:
    <<: *daemon
    hostname: first
    depends_on:
      postgres: {condition: service_healthy}
    environment:
      INSITU_KIT: /vendor/vendor.kit
      INSITU_TRUST: /vendor/vendor.pub
      INSITU_DATABASE: postgresql://insitu@postgres/insitu
      INSITU_PASSWORD_FILE: /run/secrets/database_password
      INSITU_INVITATION: /invitations/gateway.invitation
    secrets: [database_password]
    volumes:
      - ${VENDOR_FOLDER:?name the folder with vendor.kit and vendor.pub}:/vendor:ro
      - first:/var/lib/insitu
      - invitations:/invitations
    # clamd over TCP has no authentication, so both ports are for this machine alone.
    ports: ["127.0.0.1:3310:3310"]

  # Only scans.
  gateway:
    <<: *daemon
    hostname: gateway
    environment:
      INSITU_INVITATION: /invitations/gateway.invitation
    volumes:
      - gateway:/var/lib/insitu
      - invitations:/invitations
    ports: ["127.0.0.1:3311:3310"]

configs:
  settings:
    content: |
      [clamd]
      tcp = "0.0.0.0:3310"
  database:
    content: |
      \set password `cat /run/secrets/database_password`
      CREATE ROLE insitu LOGIN CREATEROLE PASSWORD :'password';
      CREATE DATABASE insitu OWNER insitu;

secrets:
  superuser_password: {environment: SUPERUSER_PASSWORD}
  database_password: {environment: DATABASE_PASSWORD}

volumes:
  database:
  first:
  gateway:
  invitations:
