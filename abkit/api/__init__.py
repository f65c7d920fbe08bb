"""The public names: results that draw themselves, made by joining the layers below."""
