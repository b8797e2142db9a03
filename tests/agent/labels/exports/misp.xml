<?xml version="1.0" encoding="UTF-8"?>
<response><Event><info>Confirmed</info>
<Attribute><type>sha256</type><to_ids>1</to_ids><deleted>0</deleted><value>@SHA256@</value></Attribute>
<Object><name>pe-section</name><Attribute><type>md5</type><to_ids>1</to_ids><value>@OTHER5@</value></Attribute></Object>
</Event><Event><Tag><name>false-positive:confirmed="true"</name></Tag>
<Attribute><type>sha256</type><to_ids>1</to_ids><value>@OTHER256@</value></Attribute>
</Event></response>
