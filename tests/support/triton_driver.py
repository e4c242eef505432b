"""Runs in a process of its own, because TRITON_INTERPRET is read once, at import."""

import sys

import torch

from greenroom.kernels.cuda import attention, dequantize, linear, quantize
from greenroom.kernels.paging import AttentionMetadata
from greenroom.kernels.scheme import FP8, INT4, INT8, Scheme

OPERATIONS = {
    "quantize": quantize.quantize,
    "dequantize": dequantize.dequantize,
    "linear": linear.linear,
    "attend": attention.attend,
}


def interpret(operation, source, target):
    with torch.serialization.safe_globals([Scheme, AttentionMetadata]):
        torch.save([OPERATIONS[operation](*arguments) for arguments in torch.load(source)], target)


def variants():
    for kind, pointer in (("BF16", "*i16"), ("F16", "*fp16"), ("F32", "*fp32")):
        tensors = {"weight": pointer, "codes": "*u8", "scales": pointer}
        for fp8 in (False, True):
            yield quantize.rows_kernel, tensors, {"K": 5121, "BYTES": 5124, "FP8": fp8, "KIND": kind}
        for search in (False, True):
            yield quantize.groups_kernel, tensors | {"count": "i64"}, {"GROUP": 64, "SEARCH": search, "KIND": kind}
    for scheme in (Scheme(INT8), Scheme(FP8), Scheme(INT4, 128)):
        weights, layout = (
            {"codes": "*u8", "scales": "*fp32", "out": "*bf16", "N": "i32"},
            dequantize.layout(scheme, 5120),
        )
        yield dequantize.dequantize_kernel, weights, layout
        yield linear.linear_kernel, {"x": "*bf16", **weights, "M": "i32"}, layout


def compile_for(capability):
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    for number, (kernel, signature, constants) in enumerate(variants()):
        config = kernel.configs[number % len(kernel.configs)]
        constants = constants | config.kwargs
        source = ASTSource(kernel.fn, signature | dict.fromkeys(constants, "constexpr"), constants)
        built = triton.compile(source, GPUTarget("cuda", int(capability), 32), {"num_warps": config.num_warps})
        assert built.asm["cubin"] and "div.full" not in built.asm["ptx"]  # the approximate division
        print(kernel.fn.__name__, flush=True)

    signature = dict.fromkeys(("queries", "keys", "values", "out"), "*bf16")
    signature |= dict.fromkeys(("table", "groups", "positions", "reply_tables"), "*i32") | {
        "window": "i32",
        "cap": "fp32",
    }
    constants = attention.layout(*{"80": (32, 8, 128), "89": (8, 4, 256), "90": (9, 3, 64)}[capability])
    source = ASTSource(attention.attention_kernel, signature | dict.fromkeys(constants, "constexpr"), constants)
    built = triton.compile(source, GPUTarget("cuda", int(capability), 32))
    assert built.metadata.shared < 99 * 1024  # what a block may have on sm_89
    print("attention_kernel")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
