"""ISO 4217 List One, as published on 2026-01-01.

The table is in the source, and not read from a library, because a signed budget means minor
units: an upgrade must never change what it is worth.
"""

from collections.abc import Mapping

_BY_SCALE = {
    0: "BIF CLP DJF GNF ISK JPY KMF KRW PYG RWF UGX UYI VND VUV XAF XOF XPF",
    2: """
        AED AFN ALL AMD AOA ARS AUD AWG AZN BAM BBD BDT BMD BND BOB BOV BRL BSD BTN BWP BYN BZD
        CAD CDF CHE CHF CHW CNY COP COU CRC CUP CVE CZK DKK DOP DZD EGP ERN ETB EUR FJD FKP GBP
        GEL GHS GIP GMD GTQ GYD HKD HNL HTG HUF IDR ILS INR IRR JMD KES KGS KHR KPW KYD KZT LAK
        LBP LKR LRD LSL MAD MDL MGA MKD MMK MNT MOP MRU MUR MVR MWK MXN MXV MYR MZN NAD NGN NIO
        NOK NPR NZD PAB PEN PGK PHP PKR PLN QAR RON RSD RUB SAR SBD SCR SDG SEK SGD SHP SLE SOS
        SRD SSP STN SVC SYP SZL THB TJS TMT TOP TRY TTD TWD TZS UAH USD USN UYU UZS VED VES WST
        XAD XCD XCG YER ZAR ZMW ZWG
        """,
    3: "BHD IQD JOD KWD LYD OMR TND",
    4: "CLF UYW",
    None: "XAG XAU XBA XBB XBC XBD XDR XPD XPT XSU XTS XUA XXX",
}

SCALES: Mapping[str, int | None] = {
    code: scale for scale, codes in _BY_SCALE.items() for code in codes.split()
}
"""Each code's decimal places. None where ISO 4217 gives no minor unit (gold, drawing rights, the
test code): such a code is valid in a CAID, but nothing is budgeted or priced in it."""

SNAPSHOT = {
    "values_ref": "ISO 4217 alpha-3",
    "values_snapshot": "SIX ISO 4217 List One published 2026-09-17",
    "values_sha256": "sha256:27f824317e9f271b956123fb77608daece5106e1ee8253a17769390855ade270",
}
"""How the CAID registry pins its currency fields. That edition has exactly the codes above."""

SYMBOLS: Mapping[str, tuple[str, ...]] = {
    "$": (
        *("USD", "ARS", "AUD", "BBD", "BMD", "BND", "BSD", "BZD", "CAD", "CLP", "COP", "FJD"),
        *("GYD", "HKD", "JMD", "KYD", "LRD", "MXN", "NAD", "NZD", "SBD", "SGD", "SRD", "TTD"),
        *("TWD", "UYU", "XCD"),
    ),
    "£": ("GBP", "EGP", "FKP", "GIP", "SHP"),
    "¥": ("JPY", "CNY"),
    "€": ("EUR",),
    "₹": ("INR",),
}
"""The currencies that a typed symbol may stand for, the likeliest first."""
