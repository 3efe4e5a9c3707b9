from html.parser import HTMLParser

import pytest

from muster.simulation import run_scenario
from muster.simulation.report import Report
from muster.simulation.report.page import render_page

MARKUP = """<img src=x>"'</script>{{ 7 * 7 }}&amp;"""


class Page(HTMLParser):
    def __init__(self, report):
        super().__init__()
        self.source, self.tags, self.attributes, self.texts = render_page(report), [], [], []
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.texts.append(data.strip())


def result_of(*jobs):
    return run_scenario({"nodes": [{"resources": {"cpu": 4}}], "jobs": list(jobs)})


def test_users_text_stays_text():
    result = result_of({"user": MARKUP, "runs": 5}, {"user": "bob", "runs": 5})
    page = Page(Report(MARKUP, result, result))
    assert page.texts.count(MARKUP) >= 3
    assert ("img" in page.tags, page.tags.count("script")) == (False, 1)


def test_the_page_loads_nothing():
    page = Page(Report("title", result_of({"runs": 5})))
    assert page.tags.count("svg") == 4
    assert not {"src", "href"} & {name for name, _ in page.attributes}
    assert "url(" not in page.source


def test_a_chart_draws_the_load_where_it_was():
    half = {"runs": 60, "resources": {"cpu": 2}}
    page = Page(Report("title", result_of(half, {**half, "runs": 120})))
    assert ("d", "M0 0.0H50.00V50.0H100") in page.attributes


def test_the_page_stops_growing_with_the_number_of_jobs():
    few, many = (Page(Report("t", result_of({"count": n, "runs": 5}))) for n in (100, 1000))
    assert len(many.source) < 1.2 * len(few.source)


@pytest.mark.parametrize(
    ("jobs", "headline"),
    [
        ([], "0 jobs on 1 node over 0s."),
        ([{"runs": 0}], "1 job on 1 node over 0s: 1 succeeded."),
        ([{"at": 5}], "1 job on 1 node over 5s: 1 running."),
        ([{"at": 5, "resources": {"cpu": 9}}], "1 job on 1 node over 5s: 1 refused."),
        ([{"runs": "3000d"}], "1 job on 1 node over 3000d: 1 succeeded."),
    ],
)
def test_a_run_with_little_to_draw_still_has_a_page(jobs, headline):
    assert headline in Page(Report("title", result_of(*jobs))).texts
