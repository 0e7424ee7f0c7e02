"""What only OpenCL has: launch sizes, local memory and several kernels in one trial."""

import pytest

pytestmark = pytest.mark.parametrize("language", ["opencl"], indirect=True)

SOURCE = """
__kernel void partial(__global const float *x, __local float *tile, __global float *sums) {
    tile[get_local_id(0)] = x[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0) == 0)
        for (int i = 0; i < V; i++) sums[get_group_id(0)] += tile[i];
}
__kernel void total(int n, __global const float *sums, __global float *y) {
    float sum = 0;
    for (int i = 0; i < n / V; i++) sum += sums[i];
    *y = sum;
}
"""
WORKLOAD = """
arguments = [
    { name = "n", type = "int", value = "n" },
    { name = "x", type = "float", shape = ["n"] },
    { name = "tile", type = "float", shape = ["V"], access = "local" },
    { name = "sums", type = "float", shape = ["n // V"], access = "scratch", fill = 0 },
    { name = "y", type = "float", shape = [1], access = "out" },
]
launch = [
    { function = "partial", arguments = ["x", "tile", "sums"], global = ["n"], local = ["V"] },
    { function = "total", arguments = ["n", "sums", "y"], global = [1] },
]
kernel.source = "sum.cl"
problem.n = 65536
space.parameters.V = [16, 4, 16384]
check.reference = "sum.py:total"
"""


@pytest.fixture
def summing(rig, language, tmp_path):
    (tmp_path / "sum.cl").write_text(SOURCE)
    (tmp_path / "sum.py").write_text("def total(x): return x.sum(dtype='float64')")

    def open_edited(old="", new=""):
        (tmp_path / "sum.toml").write_text(WORKLOAD.replace(old, new))
        return rig.open(tmp_path / "sum.toml")

    return open_edited


@pytest.mark.slow
def test_two_launches_share_a_scratch_array_that_is_refilled_and_resized(summing):
    trial = summing()
    assert [trial(size).message for size in (16, 4, 16)] == [""] * 3


@pytest.mark.slow
def test_a_work_group_that_is_too_large_is_a_launch_error(summing):
    trial = summing()
    result = trial(16384)
    assert (result.status, result.bad_workload) == ("launch_error", False)
    assert "local [16384]" in result.message
    assert trial(16).ok


def test_too_much_local_memory_is_a_launch_error(summing):
    result = summing('shape = ["V"]', 'shape = ["V * 2**24"]')(16)
    assert result.status == "launch_error"
    assert "local memory" in result.message


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"partial"', '"partail"', "no kernel 'partail'. Did you mean 'partial'"),
        ('["n", "sums", "y"]', '["sums", "y"]', "total(n, sums, y) takes 3 arguments"),
        ('["n", "sums", "y"]', '["sums", "n", "y"]', "The kernel's order is n, sums, y"),
        ('type = "int"', 'type = "long"', "arguments.n: this is declared as int64 scalar"),
        ('"local" }', '"scratch" }', "is float local array"),
    ],
)
def test_a_mismatch_with_the_signature_is_the_workloads_fault(summing, old, new, message):
    result = summing(old, new)(16)
    assert result.bad_workload
    assert message in result.message
