"""Selectors, and what kube-scheduler makes of each for one device."""

from tests.devices.builders import DRIVER, device

DEVICE = device(
    "gpu-0",
    {"memory": "80Gi", "other.io/clock": "1500m"},
    model="H100-SXM5",
    index=3,
    ecc=False,
    address="10.1.2.3",
    firmware={"version": "1.10.0-rc.2+build.7"},
    **{"other.io/rack": "r7"},
)
A, C = f'device.attributes["{DRIVER}"]', f'device.capacity["{DRIVER}"]'
CLOCK = 'device.capacity["other.io"].clock'

TRUE = [
    f'device.driver == "{DRIVER}"',
    'device.attributes["other.io"].rack == "r7"',
    # A domain that the device lacks is an empty map, but not a key.
    'size(device.attributes["absent.io"]) == 0',
    '!has(device.capacity["absent.io"].memory)',
    '!("absent.io" in device.attributes) && !("x" in device.attributes["absent.io"])',
    'device.attributes["absent.io"].?x.orValue("none") == "none"',
    'device.attributes[?"absent.io"].hasValue()',
    "has(device.attributes.absent) && device.attributes.size() == 2",
    'cel.bind(all, device.attributes, all["absent.io"].size() == 0)',
    '["absent.io", "other.io"].exists(d, "rack" in device.attributes[d])',
    'size(device.attributes[device.driver + "x"]) == 0',
    """'device.attributes["x"]'.startsWith("dev") // device.attributes["y"] isn't read""",
    f"{A}.absent == 1 || true",
    f"{A}.index > 2.5 && {A}.index == 3.0 && 1 < 1.5 && 2u > 1",
    f'{A}.index != "3"',
    f"!{A}.ecc",
    f'{C}.memory in [quantity("40Gi"), quantity("80Gi")]',
    f'{C}.memory.compareTo(quantity("81920Mi")) == 0 && quantity("1k") == quantity("1000")',
    f"{C}.memory.asInteger() == 85899345920 && {C}.memory.isInteger()",
    f"!{CLOCK}.isInteger() && {CLOCK}.asApproximateFloat() == 1.5",
    f'{CLOCK}.add(1).sub(quantity("500m")).add(quantity("1k")).sub(2) == quantity("1e3")',
    'sign(quantity("-1m")) == -1 && sign(quantity("0")) == 0',
    'isQuantity("1.5Gi") && !isQuantity("1GB") && !isQuantity("") && !isQuantity(" 1")',
    f'{A}.firmware == semver("1.10.0-rc.2")',
    f'{A}.firmware.isLessThan(semver("1.10.0")) && {A}.firmware.isGreaterThan(semver("1.9.9"))',
    f'{A}.firmware.isLessThan(semver("1.10.0-rc.10"))',
    'semver("1.0.0-1").compareTo(semver("1.0.0-a")) == -1',
    'semver("1.0.0-a").isLessThan(semver("1.0.0-a.0"))',
    f"[{A}.firmware.major(), {A}.firmware.minor(), {A}.firmware.patch()] == [1, 10, 0]",
    'semver("v01.2", true) == semver("1.2.0") && semver("1.0.00-x", true) == semver("1.0.0-x")',
    '!isSemver("v1.2.3") && !isSemver("1.02.3") && !isSemver("1.2-x", true) && isSemver("7", true)',
    f'{A}.model.lowerAscii().split("-")[0] == "h100" && {A}.model.indexOf("SXM") == 5',
    f'{A}.model.matches("(?i)^h[[:digit:]]+") && "%s/%d".format(["a", 1]) == "a/1"',
    f'{A}.model.find("([0-9])([0-9]+)") == "100" && {A}.model.find("z") == ""',
    f'{A}.model.findAll("[0-9]+") == ["100", "5"] && {A}.model.findAll("[0-9]", 2) == ["1", "0"]',
    "[1, 2, 2].isSorted() && [1, 2].sum() == 3 && [2, 1].min() == 1 && [2.0, 1.0].max() == 2.0",
    "[1, 2, 1].indexOf(1) == 0 && [1, 2, 1].lastIndexOf(1) == 2 && [1].indexOf(5) == -1",
    f"sets.contains([1, 2, 3], [int({A}.index)]) && !sets.intersects([1], [2])",
    f'{A}.exists(name, value, name == "index" && value == 3)',
    "1 < 1.5 && sets.equivalent([1], [1, 1]) && optional.of(1).hasValue()",
    f'cidr("10.0.0.0/8").containsIP(string({A}.address)) && ip({A}.address).family() == 4',
    f'!cidr("10.2.0.0/16").containsIP(ip({A}.address)) && !cidr("::/0").containsIP("10.0.0.1")',
    'cidr("10.1.2.3/8").masked() == cidr("10.0.0.0/8")',
    'cidr("10.1.2.3/8").ip() == ip("10.1.2.3")',
    'cidr("10.0.0.0/8").containsCIDR("10.1.0.0/16") && cidr("fd00::/64").prefixLength() == 64',
    'isIP("::1") && !isIP("010.0.0.1") && !isIP("fe80::1%eth0") && !isIP("::ffff:1.2.3.4")',
    'isCIDR("10.0.0.1/8") && !isCIDR("10.0.0.1") && !isCIDR("10.0.0.0/255.0.0.0")',
    'ip("::1").isLoopback() && ip("0.0.0.0").isUnspecified()',
    'ip("169.254.0.1").isLinkLocalUnicast()',
    'ip("10.0.0.1").isGlobalUnicast() && ip("ff02::1").isLinkLocalMulticast()',
    'ip.isCanonical("fd00::1") && !ip.isCanonical("FD00::1")',
    'string(ip("FD00::1")) == "fd00::1" && string(cidr("10.1.2.3/8").masked()) == "10.0.0.0/8"',
    f"optional.unwrap([{A}.?index, {A}.?absent]).size() == 1",
    "[optional.of(1), optional.none()].unwrapOpt() == [1]",
    f"[int({A}.?index.orValue(0)), int({A}.?absent.orValue(1))].sum() == 4",
    '!isSemver("99999999999999999999.0.0")',
    f'url("https://" + {A}.address).getHostname() == "10.1.2.3" && !isURL({A}.model)',
    'isURL("/path") && isURL("mailto:a@b") && isURL("http://u:p@h/") && isURL("http://a?x=1")',
    '!isURL("") && !isURL("http://a b") && !isURL("http://a:x") && !isURL("http://a/%zz")',
    'url("HTTP://a") == url("http://a") && url("HTTP://a").getScheme() == "http"',
    'url("https://u@Example.com:8080/").getHost() == "Example.com:8080"',
    'url("http://[::1]:80/").getHostname() == "::1" && url("http://[::1]:80/").getPort() == "80"',
    'url("/c%2Fd(e)").getEscapedPath() == "/c%2Fd(e)" && url("/a b").getEscapedPath() == "/a%20b"',
    'url("/?x=1&x=2&y&z=%41+b&c;d#f").getQuery() == {"x": ["1", "2"], "y": [""], "z": ["A b"]}',
    'format.named("uuid").value() == format.uuid() && !format.named("x").hasValue()',
    *(
        f'!format.{name}().validate("{good}").hasValue() '
        f'&& format.{name}().validate("{bad}").hasValue()'
        for name, good, bad in [
            ("dns1123Label", "1a", "a.b"),
            ("dns1123LabelPrefix", "a-", "-"),
            ("dns1123Subdomain", "a.b", "a-"),
            ("dns1123SubdomainPrefix", "a.b-", "a..b-"),
            ("dns1035Label", "a1", "1a"),
            ("dns1035LabelPrefix", "a1-", "1a-"),
            ("qualifiedName", "a.b/C_d", "/a"),
            ("labelValue", "", "a/b"),
            ("uri", "/a", "a"),
            ("uuid", "123E4567e89b-12d3-a456-426614174000", "123"),
            ("byte", "YQ==", "YQ="),
            ("date", "2020-02-29", "2021-02-29"),
            ("datetime", "2020-01-01t23:59:59.5+01:00", "2020-01-01T00:00:00"),
        ]
    ),
]
FALSE = [
    f"{A}.ecc",
    f'{A}.model == "h100-sxm5"',
    f"{A}.absent == 1 && false",
    f'{C}.memory.isLessThan(quantity("80Gi"))',
]
FAILING = [
    f"{A}.absent == 1",
    'device.attributes["absent.io"].model == "x"',
    f"{A}.model",
    f"{A}.model > 1",
    f"{A}.index / 0 == 1",
    f"{CLOCK}.asInteger() == 1",
    f'{A}.firmware.isLessThan(quantity("1"))',
    f"quantity({A}.model).isInteger()",
    f'semver({A}.model) == semver("1.0.0")',
    f'string({A}.firmware) == "1.10.0"',
    f"ip({A}.model).family() == 4",
    f'url({A}.model).getScheme() == ""',
    'format.named("x").value().validate("a").hasValue()',
    "[9223372036854775807, 1].sum() > 0",
]
# The rest is where the manual says that bayplan differs.
REFUSED_THOUGH_TRUE = [
    f"[{A}.?absent].indexOf(optional.none()) == 0",
    f"[1].indexOf(dyn({A}.?index)) == -1",
    f"[{{1: {A}.?absent}}].lastIndexOf({{}}) == -1",
    "[[1].first()].indexOf([1].last()) == 0",
    f'{A}.transformMap(name, value, name == "index", value).size() == 1',
    f"{A}.transformMapEntry(name, value, {{name: 1}}).size() == 5",
    f"format.uuid().validate({A}.model).value().size() == 1",
    "[1u, 2u].max() + 1u == 3u",
    '[duration("1s"), duration("2s")].sum() == duration("3s")',
]
FALSE_THOUGH_TRUE = [
    '!quantity("1000m").isInteger()',
    'cel.bind(all, device.attributes, all[?"absent.io"].hasValue())',
    '"%f".format([1234.5]) == "1,234.500000"',
]
FALSE_THOUGH_FAILING = [f'{A}.firmware == "1.10.0"']


def repeated(step, first, times=28):
    """Each variable is made of the one before, which `step` calls `_`."""
    text = f"size(v{times}) > 0"
    for n in range(times, 0, -1):
        text = f"cel.bind(v{n}, {step.replace('_', f'v{n - 1}')}, {text})"
    return f"cel.bind(v0, {first}, {text})"


TOO_COSTLY = {
    "list": repeated("_ + _", "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]"),
    "string": repeated("_ + _", "device.driver"),
    "from the root": repeated("_.replace('', _)", ".device.driver", 3),
    "nesting": repeated("[_, _]", "1"),
    "type": repeated("[].map(x, {_: _})[0]", "1", 14).replace("v0, 1", "v0, lists.range(200)"),
    "through an optional": repeated("optional.of(_ + _).value()", "'ab'", 24),
    "through a map": repeated("{'k': _ + _}.k", "'ab'", 24),
    "join": repeated("_.split('').join(_)", "'abcd'", 5),
    "format": repeated("'%s%s'.format([_, _])", "'ab'", 24),
    "replace": "'a'" + ".replace('', 'aa')" * 20 + " == ''",
    "loop": "[[1]]" + ".map(x, x + x)" * 26 + ".size() > 0",
    "two variables": "[[1]]" + ".transformList(i, x, x + x)" * 26 + ".size() > 0",
    "ranges": "lists.range(5000).all(n, size(lists.range(900000)) > 0)",
    "appending": "size(lists.range(9000).map(n, n)) > 0",
    "sets": "sets.equivalent(lists.range(100000), lists.range(100000))",
    "patterns": r"lists.range(9000).all(n, !'a'.matches('\\pL{100}'))",
}
AFFORDABLE = [
    " || ".join(f'{A}.model == "H{n}-SXM5"' for n in range(1, 101)),
    f"{A}.index in {[*range(1500)]}",
    "device.attributes.all(d, device.attributes[d].all(k, k.matches('^[a-z]{2,}$')))",
    f"{[f'^H{n}0-.*' for n in range(50)]}.exists(p, {A}.model.matches(p))",
    f"{A}.model.lowerAscii().replace('-', '_').replace('h', 'H').split('_').join('.') != ''",
    "size(lists.range(1000).filter(n, n % 2 == 0)) == 500",
]
