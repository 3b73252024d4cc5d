"""Seeded random pages: every edit of the content is caught, and none of the noise around it."""

import random
import re

import pytest

from tests.detection.helpers import Visitor, second

WORDS = {
    "en": "river bridge market winter ticket garden council ferry museum harbour lamp school",
    "de": "Fluss Brücke Markt Winter Fahrkarte Garten Gemeinde Fähre Hafen Lampe Schule Größe",
    "fr": "rivière pont marché hiver billet jardin conseil bac musée port lampe école",
    "zh": "河流 桥梁 市场 冬季 车票 花园 议会 渡轮 博物馆 港口 台灯 学校",
}
LAYOUTS = [
    "<header><nav>{nav}</nav></header><main>{content}</main><aside>{ad}</aside><footer>©</footer>",
    "<div class=menu>{nav}</div><div class=page><div class=c8>{content}</div>{ad}</div>",
    "<div><div>{nav}</div></div><div><div>{content}{ad}</div></div><div>© Courier</div>",
    "<table><tr><td>{nav}<td>{content}<tr><td colspan=2>{ad}</table>",
    "<form><ul id=navigation>{nav}</ul><article>{content}{ad}</article></form>",
    "<div role=navigation>{nav}</div>{content}{ad}",
]
BLOCKS = [
    "<p>{} <b>{}</b>. {}.</p>",
    "<div>{}<br>{}<br><span class=note>{}</span></div>",
    "<h2>{}</h2><ul><li>{}<li>{}</ul>",
    "<table><tr><th>{}<td>{}<tr><td colspan=2>{}</table>",
    "<section><p>{} <a href=/more>{}</a> {}</p></section>",
    "<dl><dt>{}<dd>{}</dl><blockquote>{}</blockquote>",
    "<div class=card><h3><a href=/item>{}</a></h3><p>{}</p><button>{}</button></div>",
]
ADS = [
    "<div class=ad-slot>{}</div>",
    "<div class='ad'><a href=https://ads.example/>{}</a></div>",
    "<div><span>Advertisement</span><div><a href=https://ads.example/>{}</a></div></div>",
]
TOKEN = re.compile("«(.*?)»")


class RandomPage:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.words = WORDS[rng.choice(sorted(WORDS))].split()
        self.layout = rng.choice(LAYOUTS)
        blocks = [rng.choice(BLOCKS) for _ in range(rng.randint(3, 8))]
        self.parts = {
            "content": f"<h1>{self.phrase(3)}</h1>"
            + "".join(block.format(*(self.phrase(14) for _ in range(3))) for block in blocks),
            "nav": "".join(f"<a href=/{n}>«{rng.choice(self.words)}»</a> " for n in range(5)),
            "ad": rng.choice(ADS).format(self.phrase(5)),
        }

    def phrase(self, longest):
        rng = self.rng
        return " ".join(
            f"«{rng.randrange(2000) if rng.random() < 0.2 else rng.choice(self.words)}»"
            for _ in range(rng.randint(2, longest))
        )

    def html(self, **parts):
        return TOKEN.sub(r"\1", f"<html><body>{self.layout.format(**self.parts | parts)}")

    def edited(self, part):
        source = self.parts[part]
        token = self.rng.choice(list(TOKEN.finditer(source)))
        if token[1].isdigit():
            new = token[1][:-1] + str((int(token[1][-1]) + self.rng.randint(1, 9)) % 10)
        else:
            new = self.rng.choice([word for word in self.words if word != token[1]])
        return self.html(**{part: source[: token.start()] + new + source[token.end() :]})


def test_any_edit_of_a_word_or_digit_in_the_content_is_caught():
    for seed in range(250):
        page = RandomPage(seed)
        assert second(page.html(), page.edited("content")) == "changed", seed


@pytest.mark.parametrize("part", ["nav", "ad"])
def test_no_edit_of_the_navigation_or_an_ad_is(part):
    for seed in range(150):
        page = RandomPage(seed)
        assert second(page.html(), page.edited(part)) == "unchanged", seed


def test_no_run_of_edits_teaches_the_site_to_miss_one():
    for seed in range(25):
        page, visitor = RandomPage(seed), Visitor()
        visitor.visit(page.html())
        for _ in range(6):
            statuses = visitor.statuses(page.edited("content"), page.html())
            assert statuses == ["changed", "changed"], seed


def test_mangled_markup_never_raises_and_is_judged_the_same_twice():
    pieces = ["<", ">", "</div>", "<main>", "<nav>", "<table>", "<a href=", '"', "\0", "\x7f", "&#"]
    pieces += ["\ufdd0", "\ufdd1", "<!--", "<script>", "<h1>", "<select>", "<footer>", "</html>"]
    for seed in range(250):
        page = RandomPage(seed)
        source = page.html()
        for _ in range(6):
            at = page.rng.randrange(len(source))
            source = source[:at] + page.rng.choice(pieces) + source[at + page.rng.randrange(30) :]
        assert Visitor().statuses(source, " " + source) in (
            ["new", "unchanged"],
            ["new", "changed"],  # where it is compared by its bytes
            ["unavailable", "unavailable"],
        ), seed
