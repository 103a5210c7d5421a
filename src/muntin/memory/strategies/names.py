"""What a name stands for, where a sentence does not say: one may move to Lisbon, to Stripe or to Postgres."""

import re
import unicodedata

from muntin.memory.strategies.speech import either

_REGIONS = """africa alaska argentina arizona asia australia austria bangladesh belgium brazil bulgaria california
    canada chile china colombia colorado connecticut costa_rica croatia cyprus czechia denmark egypt england estonia
    ethiopia europe finland florida france georgia germany ghana greece hawaii hungary iceland idaho illinois india
    indiana indonesia iowa iran ireland israel italy japan kansas kentucky kenya korea louisiana luxembourg maine
    malaysia malta maryland massachusetts mexico michigan minnesota missouri montana morocco nebraska netherlands
    nevada nigeria norway ohio oklahoma ontario oregon pakistan pennsylvania peru philippines poland portugal qatar
    quebec romania russia scotland serbia singapore spain sweden switzerland taiwan tennessee texas thailand turkey
    uae uk ukraine united_states united_kingdom us usa utah vermont vietnam virginia wales wisconsin"""
_CITIES = """abu_dhabi accra adelaide amsterdam ankara antwerp athens atlanta auckland austin bali baltimore bangalore
    bangkok barcelona basel beijing belfast belgrade bengaluru bergen berkeley berlin bern bilbao bogota boise bologna
    bordeaux boulder brisbane bristol brooklyn brussels bucharest budapest buenos_aires cairo calgary canberra cardiff
    charlotte chennai chicago cincinnati cologne columbus copenhagen cork dallas delhi denver detroit dhaka doha
    dresden dubai dublin dusseldorf florence frankfurt geneva ghent glasgow hanoi helsinki hong_kong honolulu
    hyderabad indianapolis istanbul jakarta jerusalem karachi kolkata krakow kuala_lumpur kyiv kyoto la lagos lahore
    leeds leipzig lille lima lisbon liverpool london lyon madison madrid malaga malmo manhattan manila marseille
    medellin melbourne memphis miami milan milwaukee minneapolis montreal moscow mumbai munich nairobi nantes naples
    nice nyc orlando osaka oslo ottawa paris perth philadelphia phoenix porto prague pune raleigh reykjavik richmond
    riga riyadh rome rotterdam sacramento santiago seattle seoul seville sf shanghai shenzhen sofia stockholm
    stuttgart sydney taipei tallinn tampa tel_aviv tokyo toronto toulouse tucson turin utrecht valencia vancouver
    venice vienna vilnius warsaw zagreb zurich"""
_PLACE = re.compile(
    rf"{either(f'{_REGIONS} {_CITIES}')}"
    rf"|{either('new north south east west san santa sao saint st[.]? los las rio fort port lake cape')} \w.*"
    rf"|.+{either('ville (?:ng|mp|[sy])ton burgh? borough chester ford field mouth bridge ham land')}"
    rf"|.+{either('heim dorf hausen stadt? sund holm vik polis abad')}|.+[ -](?:upon|am|sur)[ -].+"
    rf"|.+ {either('city town beach springs')}"
)
_LOCAL_LETTER = re.compile(r"(?![éèë])[À-ž]")  # As in Tromsø and Łódź. Firms avoid them, but for Nestlé and its like.
_COMPANIES = """accenture adobe airbnb amazon anthropic apple cisco deloitte google ibm intel meta microsoft nvidia
    openai oracle salesforce shopify siemens stripe tesla uber"""
# One joins these, or moves to them, without changing one's job or address.
_OTHERS = r"""python rust go java\w* typescript kotlin swift ruby react vue angular linux ubuntu debian arch windows
    mac\w* android ios iphone chrome firefox safari n?e?o?vim emacs vs_?code postgres\w* mysql sqlite mongo\w* redis
    aws azure gcp docker kubernetes git\w* slack notion excel gmail outlook jira zoom teams discord twitter x facebook
    instagram reddit linkedin tiktok tinder bumble strava spotify netflix whatsapp bluesky mastodon duolingo
    toastmasters crossfit .*_club .*_gym .*_fitness .*_team sales marketing engineering support management hr finance
    plan step chapter part noon midnight \w+day"""
_COMPANY, _OTHER = re.compile(rf"{either(_COMPANIES)}(?: .*)?"), re.compile(rf"{either(_OTHERS)}(?: \w*\d.*)?|\w+ \w")


def is_place(name: str) -> bool:
    """Whether it is known as one, or shaped like one."""
    return bool(_PLACE.fullmatch(_folded(name)) or _LOCAL_LETTER.search(name))


def may_be_place(name: str) -> bool:
    folded = _folded(name)
    return is_place(name) or not (name.islower() or _COMPANY.fullmatch(folded) or _OTHER.fullmatch(folded))


def is_company(name: str) -> bool:
    return bool(_COMPANY.fullmatch(_folded(name)))


def may_be_company(name: str) -> bool:
    return is_company(name) or not (name.islower() or _OTHER.fullmatch(_folded(name)))


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower().removeprefix("the ")
