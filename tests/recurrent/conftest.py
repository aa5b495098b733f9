import functools

import pytest

from jaxnn import recurrent


@pytest.fixture(params=["plain", "stepwise", "hoisted"])
def unroll(request):
    return functools.partial(recurrent.unroll, schedule=request.param)
