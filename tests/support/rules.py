"""Small rules, as text."""


def rule_text(match, replace, inputs="x", dialect="onnx"):
    return (
        f"dialect {dialect}\nrule R {{\ninput {inputs}\noutput y\n"
        f"match {{ y = {match} }}\nreplace {{ y = {replace} }}\n}}\n"
    )
