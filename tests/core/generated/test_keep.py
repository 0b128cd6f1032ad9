"""Values are kept by the same steps as for a chart. A template here is a function of the dice."""

import base64
import hashlib
import random
import string
from datetime import UTC, datetime, timedelta
from urllib.parse import quote_plus

import pytest

from addonmgr.core.generated.keep import Generated
from addonmgr.core.generated.swaps import occurrences, pairs, putting
from addonmgr.core.generated.texts import all_texts, rewritten
from addonmgr.core.generated.words import differing

ALPHABETS = {
    "alnum": string.ascii_letters + string.digits,
    "digits": string.digits,
    "hex": "0123456789abcdef",
    "ascii": "".join(map(chr, range(33, 127))),
}


def b64(text):
    return base64.b64encode(text.encode()).decode()


def secret(**values):
    return {"kind": "Secret", "data": {key: b64(value) for key, value in values.items()}}


def pem(label, body):
    return f"-----BEGIN {label}-----\n{body}\n-----END {label}-----\n"


def texts_of(bodies):
    return all_texts((str(at), body) for at, body in enumerate(bodies))


def generated(render, dice):
    """With more renderings while a word's edge is in doubt."""
    samples = [render(dice), render(dice)]
    while True:
        first, *rest = map(texts_of, samples)
        words = {p: found for p in first if (found := list(differing([first[p], *(e[p] for e in rest)])))}
        if len(samples) == 8 or not any(
            w.is_unsure for p, each in words.items() if p.is_secret for w in each
        ):
            return samples[0], Generated(
                words, lambda word: len(word) == 64 and set(word) <= set(ALPHABETS["hex"])
            )
        samples.append(render(dice))


def changed(bodies, change):
    return [rewritten(str(at), body, change) for at, body in enumerate(bodies)]


def upgrade(old, render, seed=1):
    new, found = generated(render, random.Random(seed))
    kept = found.upgraded(texts_of(old), lambda *_: True)
    return changed(new, kept.change), kept


def word(dice, length=20, alphabet="alnum"):
    return "".join(dice.choices(ALPHABETS[alphabet], k=length))


TEMPLATES = {
    "alone": lambda p, own: [secret(password=p)],
    "url": lambda p, own: [secret(url=f"postgres://{own}:{p}@{own}.example:5432/app")],
    "escaped": lambda p, own: [secret(password=p, url=f"amqp://app:{quote_plus(p)}@{own}/")],
    "glued": lambda p, own: [secret(token=f"{own}{p}")],
    "nested": lambda p, own: [secret(config=f'{{"auth": "{b64(f"{own}-account:{p}")}"}}')],
    "file": lambda p, own: [secret(file=f"user = {own}\npassword = {p}\n" + "# more\n" * len(own))],
    "env": lambda p, own: [secret(password=p), {"kind": "Pod", "env": [{"name": own, "value": f"-p={p}"}]}],
    "digest": lambda p, own: [
        secret(password=p),
        {"kind": "ConfigMap", "data": {own: hashlib.sha256(p.encode()).hexdigest(), "upper": p.upper()}},
    ],
}


@pytest.mark.parametrize("alphabet", ALPHABETS)
@pytest.mark.parametrize("template", TEMPLATES)
def test_a_password_stays_and_the_users_words_change(template, alphabet):
    make = TEMPLATES[template]
    for seed in range(60):
        dice = random.Random(f"{template} {seed}")
        length, before, after = dice.choice([12, 16, 20, 32]), *dice.sample(["app", "web", "other"], 2)
        old = word(dice, length, alphabet)
        new, kept = upgrade(
            make(old, before), lambda d, n=length, own=after: make(word(d, n, alphabet), own), seed
        )
        if (template, alphabet) == ("glued", "ascii"):
            # Nothing shows where the old one began, so the loss is told.
            assert kept.lost or new == make(old, after), seed
        else:
            assert new == make(old, after) and not kept.lost, seed


def test_each_user_keeps_their_own_and_a_new_one_gets_none_of_those():
    old = [secret(users="ann:AAAAAAAAAAAAAAAAAAAA\nbob:BBBBBBBBBBBBBBBBBBBB\n")]
    new, kept = upgrade(old, lambda dice: [secret(users=f"bob:{word(dice)}\ncid:{word(dice)}\n")])
    (text,) = (each for place, each in texts_of(new).items() if place.is_secret)
    assert text.startswith("bob:BBBBBBBBBBBBBBBBBBBB\ncid:") and "AAAA" not in text and not kept.lost


@pytest.mark.parametrize("is_certified", [False, True])
def test_a_key_is_renewed_only_with_its_own_certificate(is_certified):
    def block(label, data):
        return pem(label, base64.b64encode(data).decode())

    def render(dice):
        public = dice.randbytes(64)
        certificate = block(
            "CERTIFICATE", dice.randbytes(9) + (public if is_certified else dice.randbytes(64))
        )
        return [secret(key=block("RSA PRIVATE KEY", public + dice.randbytes(64))), secret(crt=certificate)]

    old = render(random.Random(0))
    new, _ = upgrade(old, render)
    assert (new[0] != old[0], new[1] != old[1]) == (is_certified, True)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("pw: {0}\n", 'pw: "{0}"\n'),
        ("db=pg://app:{0}@h/\nmq=amqp://mq:{1}@h/\n", "db=pg://web:{0}@h/\nmq=amqp://mq:{1}@h/\n"),
        ("a:\n  pw: {0}\nb:\n  pw: {1}\n", "x: 1\na:\n  pw: {0}\nb:\n  pw: {1}\n"),
    ],
)
def test_the_text_around_passwords_may_change(before, after):
    old = "A" * 20, "B" * 20
    new, _ = upgrade(
        [secret(file=before.format(*old))], lambda d: [secret(file=after.format(word(d), word(d)))]
    )
    assert new == [secret(file=after.format(*old))]


def test_the_order_of_a_maps_keys_is_not_generated():
    def render(dice):
        return [secret(hosts=",".join(dice.sample(["alpha", "gamma", "delta", "omega"], 4)))]

    assert "omega" in "".join(
        texts_of(upgrade([secret(hosts="alpha,gamma,delta,sigma")], render)[0]).values()
    )


@pytest.mark.parametrize(
    ("other", "is_at_odds"),
    [
        (lambda digest: {"data": {"salted": digest}}, True),
        (lambda digest: {"metadata": {"annotations": {"sum": digest}}}, False),
        (lambda digest: {"env": [{"name": "CONFIG_CHECKSUM", "value": digest}]}, False),
        (lambda digest: {"data": {"id": digest[:20]}}, False),
    ],
)
def test_a_digest_that_cannot_be_followed(other, is_at_odds):
    def render(dice):
        password = word(dice)
        return [secret(password=password), other(hashlib.sha256(f"salt{password}".encode()).hexdigest())]

    old = render(random.Random(0))
    new, kept = upgrade(old, render)
    assert (new[0] != old[0], bool(kept.at_odds), bool(kept.lost)) == (is_at_odds,) * 3 and new[1] != old[1]


def test_a_new_value_takes_the_place_of_a_common_word_and_of_no_other():
    def make(password):
        return [secret(url=f"postgres://postgres:{password}@db"), {"image": "postgres"}]

    new = word(random.Random(0))
    words = occurrences([new], texts_of(make(new)))
    assert changed(make("postgres"), putting(pairs(words, texts_of(make("postgres"))))) == make(new)


@pytest.mark.parametrize(
    "spell",
    [
        lambda at: at.strftime("%Y%m%d%H%M%S"),
        lambda at: str(int(at.timestamp())),
        lambda at: at.strftime("%a %b %e %H:%M:%S %Y"),
        lambda at: f"{at:%F %T}.{str(at.microsecond).rstrip('0')} +0000 UTC",
    ],
)
@pytest.mark.parametrize("seed", range(25))
def test_the_same_inputs_keep_a_time_and_show_what_else_has_changed(spell, seed):
    dice = random.Random(seed)

    def rendered(at, version):
        word = "".join(dice.choices(ALPHABETS["alnum"], k=20))
        return [
            secret(name=f"run-{spell(at)}", file=f"at {spell(at)} by {word}\nkubernetes {version}\n{word}")
        ]

    then = datetime.fromtimestamp(dice.uniform(1.7e9, 1.8e9), UTC)
    now = then + timedelta(seconds=dice.uniform(0, 1e8))
    clock = (now + timedelta(seconds=1.1 * each + dice.random() / 9) for each in range(8))
    old = rendered(then, "1.33")
    new, found = generated(lambda _: rendered(next(clock), "1.34"), dice)
    wanted = {
        place: text.replace("kubernetes 1.33", "kubernetes 1.34") for place, text in texts_of(old).items()
    }
    assert texts_of(changed(new, found.unchanged(texts_of(old)))) == wanted
