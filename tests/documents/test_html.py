import pytest

from tests.documents.samples import text_of


def test_a_web_page_is_its_visible_text_in_the_encoding_that_it_names():
    page = """<meta charset="koi8-r"><style>p {}</style><h1>Мир</h1><p>a &amp;\n <b>b</b></p><script>x()</script>
    <ul><li>one<li>two</ul><pre>if x:\n    y</pre><table><tr><td>1<td>2</table>"""
    expected = "# Мир\n\na & b\n\n- one\n- two\n\n```\nif x:\n    y\n```\n\n| 1 | 2 |"
    assert text_of(page.encode("koi8-r"), "a.HTML") == expected


PAGES = {
    "10<sup>3</sup> a_b*c H<sub>2</sub>O": "10^3 a_b*c H_{2}O",
    "<math><mfrac><mn>1</mn><msqrt><mi>x</mi></msqrt></mfrac></math>": r"$\frac{1}{\sqrt{x}}$",
    "<ol start=4><li>a<ol type=i start=9><li>b</ol><li value=7>c</ol>": "4. a\n  ix. b\n7. c",
    "<table><tr><td rowspan=2>a<td>b<td>c<tr><td>d<tr><td colspan=2>e<td>f</table>": (
        "| a | b | c |\n|  | d |  |\n| e |  | f |"
    ),
    "<table><tr><td><p>one<p>two</table>": "one\n\ntwo",
    "<p><input type=checkbox checked> Tea <input type=hidden value=x><p>Name:<input value=Ann>": "[x] Tea\n\nName: Ann",
    "<title>Top</title><nav>a</nav><footer>b<br>c</footer>": "Top\n\na\n\nb\nc",
    "<![if !supportLists]>1.<![endif]> <img alt='A hen' src='data:image/png;base64,AAAA'>": "1. [Picture: A hen]",
    "<font>" * 2000 + "deep": "deep",
    "<script>only()</script>": "<script>only()</script>",
}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page[:20])
def test_what_a_page_shows_keeps_its_meaning(page):
    assert text_of(page, "a.html") == PAGES[page]
