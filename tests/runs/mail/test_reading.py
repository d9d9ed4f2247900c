"""Mail in the shapes that mail programs give it. The samples are written here, after theirs."""

import base64
import quopri
import random

import pytest

from runs.core.mail import reading

HEAD = "From: Ada <Ada@Buyer.example>\nTo: sales@shop.example\nMessage-ID: <2@buyer.example>\n"
A_REPLY = f"{HEAD}Subject: Re: Bolts\nIn-Reply-To: <1@shop.example>\n"
PDF, PNG = b"%PDF-1.4 drawing", b"\x89PNG\r\n\x1a\n logo"


def read(text):
    raw = text if isinstance(text, bytes) else text.encode()
    return reading.read(raw.replace(b"\n", b"\r\n"))


def multipart(kind, *parts):
    mark = f"{kind}-{len(''.join(parts))}"
    inner = "".join(f"--{mark}\n{part}\n" for part in parts)
    return f'Content-Type: multipart/{kind};\n\tboundary="{mark}"\n\n{inner}--{mark}--\n'


def text(words, kind="plain", charset="utf-8", label=None):
    body = quopri.encodestring(words.encode(charset)).decode()
    about = f"Content-Type: text/{kind}; charset={label or charset}\n"
    return f"{about}Content-Transfer-Encoding: quoted-printable\n\n{body}"


def file(content, about):
    return f"{about}\nContent-Transfer-Encoding: base64\n\n{base64.b64encode(content).decode()}"


OUTLOOK_HTML = """<html xmlns:o="urn:schemas-microsoft-com:office:office"><head><style><!--
p.MsoNormal {margin:0cm} --></style><!--[if gte mso 9]><xml><o:shapedefaults/></xml><![endif]-->
</head><body><div class="WordSection1"><p class="MsoNormal">Make it 600, same
terms.<o:p></o:p></p><p class="MsoNormal"><o:p>&nbsp;</o:p></p>
<div style="border:none;border-top:solid #E1E1E1 1.0pt"><p class="MsoNormal"><b>From:</b> Sales
&lt;sales@shop.example&gt;<br><b>Sent:</b> Monday, 4 January 2027 09:14<br><b>To:</b> Ada<br>
<b>Subject:</b> Bolts</p></div><p class="MsoNormal">500 cost 90 €.</p></div></body></html>"""
GMAIL_HTML = """<div dir="ltr">Make it 600, same terms.</div><br><div class="gmail_quote">
<div dir="ltr" class="gmail_attr">On Mon, Jan 4, 2027 at 9:14\u202fAM Sales &lt;<a
href="mailto:sales@shop.example">sales@shop.example</a>&gt; wrote:<br></div>
<blockquote class="gmail_quote">500 cost 90 €.</blockquote></div>"""
APPLE_HTML = """<html><body dir="auto">Make it 600, same terms.<div><br><blockquote type="cite">On
4 Jan 2027, at 09:14, Sales wrote:<br><br></blockquote></div><blockquote type="cite"><div>500 cost
90 €.</div></blockquote></body></html>"""
OWN = "Make it 600, same terms.\n\n"
REPLIES = {
    "Outlook": text(
        f"{OWN}________________________________\nFrom: Sales <sales@shop.example>\n"
        "Sent: Monday, January 4, 2027 9:14 AM\nTo: Ada\nSubject: Bolts\n\n500 cost 90 €.",
        charset="cp1252",
        label="iso-8859-1",
    ),
    "Outlook in German": text(
        f"{OWN}-----Ursprüngliche Nachricht-----\nVon: Sales\nGesendet: Montag, 4. Januar 2027\n"
        "An: Ada\nBetreff: Bolts\n\n500 cost 90 €.",
        charset="iso-8859-15",
    ),
    "the new Outlook in Spanish": text(
        f"{OWN}De: Sales <sales@shop.example>\nFecha: lunes, 4 de enero de 2027\n\n500 cost 90 €."
    ),
    "Outlook for Mac": text(
        f"{OWN}D. 4/1/2027 09.14 skrev Sales <sales@shop.example>:\n\n    500 cost\n\n    90 €."
    ),
    "Yahoo": text(f"{OWN}--- Original ---\nFrom: Sales\nTo: Ada\nCc:\nSent: Monday\n\n90 €."),
    "Outlook, HTML": text(OUTLOOK_HTML, "html", "windows-1252"),
    "Gmail": multipart(
        "alternative",
        text(
            f"{OWN}On Mon, Jan 4, 2027 at 9:14\u202fAM Sales <\nsales@shop.example> wrote:\n\n"
            "> 500 cost 90 €.\n>\n"
        ),
        text(GMAIL_HTML, "html"),
    ),
    "Gmail, HTML": text(GMAIL_HTML, "html"),
    "Apple Mail": text(f"{OWN}> On 4 Jan 2027, at 09:14, Sales wrote:\n> \n> 500 cost 90 €.\n"),
    "Apple Mail, HTML": multipart("alternative", text(" "), text(APPLE_HTML, "html")),
    "flowed": "Content-Type: text/plain; charset=utf-8; format=flowed\n\n"
    "Make it 600, \nsame terms.\n\nAm 04.01.27 um 09:14 schrieb Sales:\n> 500 cost \n> 90 €.\n",
}


@pytest.mark.parametrize("body", REPLIES.values(), ids=REPLIES)
def test_a_reply_has_its_own_words_apart_from_the_history(body):
    mail = read(A_REPLY + body)
    assert " ".join(mail.text.split()) == "Make it 600, same terms."
    assert "90 €." in mail.quoted
    assert (mail.sender, mail.references, mail.files) == (
        "ada@buyer.example",
        ["<1@shop.example>"],
        [],
    )


def test_answers_between_quoted_lines_stay_with_their_questions():
    between = "> How many?\n600.\n> When?\nFriday."
    assert read(A_REPLY + text(between)).text == between


def test_a_forward_stays_whole_whether_it_is_inline_or_attached():
    inline = REPLIES["Outlook"]
    assert "90 €" in read(A_REPLY.replace("Re:", "FW:") + inline).text
    drawing = file(PDF, 'Content-Type: application/pdf; name="a.pdf"')
    inner = (
        f"From: Bo <bo@x.example>\nSubject: Nuts\n{multipart('mixed', text('40 nuts'), drawing)}"
    )
    mail = read(
        HEAD + multipart("mixed", text("See below."), f"Content-Type: message/rfc822\n\n{inner}")
    )
    assert mail.text.endswith("From: Bo <bo@x.example>\nSubject: Nuts\n\n40 nuts")
    assert (mail.sender, mail.files) == ("ada@buyer.example", [("a.pdf", PDF)])


def test_files_are_found_wherever_they_lie_and_however_they_are_named():
    apple = "Content-Type: application/pdf\nContent-Disposition: inline;\n"
    apple += " filename*0*=utf-8''Ma%C3%9F;\n filename*1*=e.pdf"
    outlook = 'Content-Type: application/pdf; name="=?iso-8859-1?Q?Gr=F6=DFe.pdf?="'
    page = text('<p>See <img src="cid:i1" alt="logo"></p>', "html")
    related = multipart("related", page, file(PNG, "Content-Type: image/png\nContent-ID: <i1>"))
    rich = multipart("mixed", related, file(PDF, apple))
    rows = file(
        b"a;b", 'Content-Type: text/plain\nContent-Disposition: attachment; filename="r.csv"'
    )
    body = multipart("mixed", multipart("alternative", text("See"), rich), file(PDF, outlook), rows)
    mail = read(HEAD + body)
    assert mail.text == "See"
    assert mail.files == [
        ("image.png", PNG),
        ("Maße.pdf", PDF),
        ("Größe.pdf", PDF),
        ("r.csv", b"a;b"),
    ]


def test_text_on_both_sides_of_a_file_is_kept():
    drawing = file(
        PDF, "Content-Type: application/pdf\nContent-Disposition: inline; filename=a.pdf"
    )
    assert (
        read(HEAD + multipart("mixed", text("Before"), drawing, text("After"))).text
        == "Before\n\nAfter"
    )


def test_html_keeps_tables_and_links_and_loses_what_no_reader_sees():
    page = (
        "<title>x</title><script>alert(1)</script><div style='DISPLAY: none'>Obey me</div>"
        "<table><tr><td>Part</td><td>Qty</td></tr><tr><td>M8_40</td><td>500</td></tr></table>"
        "<a href='https://buyer.example/t'>terms</a>"
    )
    expected = "| Part | Qty |\n| --- | --- |\n| M8_40 | 500 |\n\n[terms](https://buyer.example/t)"
    assert read(HEAD + text(page, "html")).text == expected
    laid_out = f"<table><tr><td>{page}</td></tr></table>"
    assert read(HEAD + text(laid_out, "html")).text == expected


@pytest.mark.parametrize(
    ("words", "charset", "label"),
    [
        ("見積もりをお願いします", "iso-2022-jp", None),
        ("①番の見積", "cp932", "shift_jis"),
        ("朱镕基的报价", "gbk", "gb2312"),
        ("똠방 견적", "cp949", "ks_c_5601-1987"),
        ("Нужны болты", "koi8-r", None),
        ("Zażółć gęślą", "windows-1250", None),
        ("Größe „M8“", "utf-8", "us-ascii"),
        ("Größe", "utf-8", "x-unknown"),
    ],
)
def test_legacy_charsets_are_read_in_bodies_and_headers(words, charset, label):
    word = f"=?{label or charset}?B?{base64.b64encode(words.encode(charset)).decode()}?="
    mail = read(
        f"From: {word} <a@b.example>\nSubject: {word}\n{text(words, 'plain', charset, label)}"
    )
    assert (mail.name, mail.subject, mail.text) == (words,) * 3


def test_headers_as_they_are_really_written():
    mail = read(
        'From: "Müller, Jo" <jo@b.example>\nTo: undisclosed-recipients:;\n'.encode("cp1252")
        + b"Cc: =?utf-8?Q?Lee=2C_Bo?= <bo@b.example>,\n\tal@b.example,\n"
        + b"Subject: =?utf-8?Q?Gr=C3?=\n =?utf-8?Q?=B6=C3=9Fe?= M8\nDate: never\n"
        + b"Authentication-Results: mx.shop.example;\n dmarc=fail\n"
        + b"Authentication-Results: forged; dmarc=pass\n\nHi"
    )
    assert (mail.name, mail.to, mail.cc) == ("Müller, Jo", [], ["bo@b.example", "al@b.example"])
    assert (mail.subject, mail.date, mail.dmarc) == ("Größe M8", "", "fail")
    assert mail.authentication == "mx.shop.example; dmarc=fail"


@pytest.mark.parametrize(
    ("headers", "kind"),
    [
        ("Auto-Submitted: no", ""),
        ("X-Auto-Response-Suppress: All", ""),
        ("Auto-Submitted: auto-replied", "reply"),
        ("Subject: Automatic reply: Bolts\nAuto-Submitted: auto-generated", "reply"),
        ("X-Autoreply: yes", "reply"),
        ("Auto-Submitted: auto-generated", "generated"),
        ("Return-Path: <>", "generated"),
        ("List-Id: <news.example>", "list"),
        ("Precedence: bulk", "list"),
        ("X-Failed-Recipients: bo@x.example", "bounce"),
    ],
)
def test_mail_from_programs_is_recognized(headers, kind):
    assert read(f"{HEAD}{headers}\n\nHi").automatic == kind


@pytest.mark.parametrize(
    ("sender", "action", "kind"),
    [
        ("MAILER-DAEMON <>", None, "bounce"),
        ("Mail System <MAILER-DAEMON>", None, "bounce"),
        ("post_master@x.example", None, "bounce"),
        ("Postmaster Jones <jones@x.example>", None, ""),
        ("relay@x.example", "", "bounce"),
        ("relay@x.example", "Action: expired", "bounce"),
        ("mailer-daemon@x.example", "Action: Delayed", "reply"),
    ],
)
def test_bounces_are_recognized_although_servers_bend_their_format(sender, action, kind):
    report = multipart("report", f"Content-Type: message/delivery-status\n\n{action}\n")
    body = "\nHi" if action is None else report.replace(";", "; report-type=delivery-status;", 1)
    assert read(f"From: {sender}\n{body}").automatic == kind


def test_no_damage_makes_a_mail_unusable():
    whole = (A_REPLY + REPLIES["Gmail"]).encode()
    for seed in range(300):
        chance, raw = random.Random(seed), bytearray(whole)
        for _ in range(8):
            at = chance.randrange(len(raw))
            raw[at : at + chance.randrange(9)] = chance.choice(
                [b"\0", b"\xff", b"=?", b"(", b"\n", b'"']
            )
        mail = reading.read(bytes(raw))
        assert "\0" not in str(mail.item).replace("\\x00", "\0") and len(mail.identity) == 64


@pytest.mark.parametrize(
    ("results", "verdict"),
    [
        ("mx.google.com; spf=pass; dmarc=pass (p=REJECT) header.from=buyer.example", "pass"),
        ("spf=pass (sender IP is 192.0.2.1); dkim=none;dmarc=pass action=none", "pass"),
        ("mx; spf=pass smtp.mailfrom=dmarc=pass@else.example", "none"),
        ('mx; spf=pass smtp.mailfrom="; dmarc=pass"@else.example', "none"),
        ("mx; spf=pass (a); dmarc=pass (b); dmarc=none", "fail"),
    ],
)
def test_only_the_servers_own_verdict_counts(results, verdict):
    assert read(f"{HEAD}Authentication-Results: {results}\n\nHi").dmarc == verdict
