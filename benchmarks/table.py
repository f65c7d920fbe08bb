"""Print results as Markdown, and keep the score."""

MISSED = []


def table(*rows):
    head, *body = (f"| {' | '.join(map(str, row))} |" for row in rows)
    print("\n".join(["", head, "|---" * len(rows[0]) + "|", *body, ""]), flush=True)


def target(claim, is_met):
    print(f"{'met   ' if is_met else 'MISSED'} {claim}", flush=True)
    if not is_met:
        MISSED.append(claim)
