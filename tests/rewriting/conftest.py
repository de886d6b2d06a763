import pytest

from tests.support.tracing import TRACERS


@pytest.fixture(params=TRACERS, ids=lambda tracer: tracer.dialect)
def t(request):
    return request.param()
