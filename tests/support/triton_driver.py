"""Runs in a process of its own, because TRITON_INTERPRET is read once, at import."""

import sys

import torch

from greenroom.kernels import quantize_int8_triton as int8


def interpret(source, target):
    torch.save([int8.quantize_int8(weight) for weight in torch.load(source)], target)


def compile_for(capability):
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    for dtype, pointer in ((torch.bfloat16, "*i16"), (torch.float16, "*fp16"), (torch.float32, "*fp32")):
        for columns in (577, 14336):
            constants = int8.constants(columns, dtype)
            signature = {"weight": pointer, "packed": "*u8", "scales": "*fp32"} | dict.fromkeys(constants, "constexpr")
            source = ASTSource(int8.quantize_int8_kernel, signature, constants)
            kernel = triton.compile(source, target=GPUTarget("cuda", int(capability), 32))
            assert kernel.asm["cubin"] and "div.rn" in kernel.asm["ptx"]
            print(dtype, columns)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
