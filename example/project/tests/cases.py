"""Make one test of each case, as a parameterized suite would."""


def each(cases, check):
    def add_to(suite):
        for case in cases:
            setattr(suite, f"test_{check.__name__}_{case:03}", lambda self, case=case: check(self, case))
        return suite

    return add_to
