"""The names in the `awkward` dataset."""

THIN = "<b>wire</b> $\\frac{$"
NAMES = [
    "</text></svg><script>document.title='ran'</script>",
    '"><img src=x onerror="document.title=\'ran\'">',
    "{{ 7*7 }} & \x1b[31m$x^2$",
    "血小板 тромбоцит صفيحة",
    "long" * 60,
]
FILE_NAME = "\"><i id=injected>'&amp;.png"
RARE_CLASSES = 300
