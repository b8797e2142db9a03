import pytest

from tests.browser import opened
from vendor_kit.common.pages.charts import chart
from vendor_kit.common.pages.render import render_page

AWKWARD = '<script>alert(1)</script>"><img src=x> {{ 7*7 }} $\\frac$ \x1b 恶意'


def page_of(tmp_path, body, **context):
    template = tmp_path / "template.html"
    template.write_text(
        '{% extends "base.html" %}{% import "parts.html" as parts %}'
        f"{{% block content %}}{body}{{% endblock %}}"
    )
    path = tmp_path / "page.html"
    path.write_bytes(render_page(template, AWKWARD, **context))
    return path


def test_text_stays_text_in_the_page_and_its_charts(tmp_path):
    image = chart(lambda figure: figure.subplots().set_title(AWKWARD))
    body = "{{ parts.figure(image, name) }}<p id=figures>{{ 0.125|percent }} {{ none|decimal }}</p>"
    with opened(page_of(tmp_path, body, image=image, name=AWKWARD + "\udcff")) as page:
        assert page.locator("h1").text_content() == AWKWARD
        assert page.locator("img").get_attribute("alt") == AWKWARD + "\\udcff"
        assert page.locator("script").count() == 0
        assert page.locator("#figures").text_content() == "12.5% n/a"
        assert page.evaluate("getComputedStyle(document.body).fontSize") == "15px"


def test_the_policy_stops_a_script_that_got_past_escaping(tmp_path):
    path = page_of(tmp_path, "<script>document.title = 'ran'</script>")
    with pytest.raises(AssertionError, match="Content Security Policy"), opened(path) as page:
        assert page.title() != "ran"
