"""Turns a kernel body into machine code."""

from typing import Any

import numba
from llvmlite import binding as llvm
from numba import types
from numba.core.codegen import get_host_cpu_features
from numba.core.compiler_lock import global_compiler_lock

from ..buffers import parameter_types
from ..disk import cached_code

CPU_NAME: str = numba.config.CPU_NAME or llvm.get_host_cpu_name()
FEATURES: str = get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
OPTIONS = {"error_model": "numpy", "_nrt": False, "boundscheck": False}

# What each of torch's threads runs. `job` holds the number of threads, the size of a chunk, the kernel's
# arguments, and a share for each thread: its next free item and its end, padded to 128 bytes. A thread
# claims chunks of its own share, whose data its cache may still hold, and then helps with the others'.
ENTRY = """
declare i32 @"{name}"(ptr, ptr, i64, i64, {declared})
define void @entry(i64 %thread, i64 %unused, ptr %job) {{
start:
  %result = alloca ptr
  %error = alloca ptr
  %shares = getelementptr i64, ptr %job, i64 {size}
{loads}
  br label %visit
visit:
  %visited = phi i64 [0, %start], [%count, %leave]
  %turn = add i64 %thread, %visited
  %owner = urem i64 %turn, %a0
  %next = getelementptr [16 x i64], ptr %shares, i64 %owner
  %end.at = getelementptr i64, ptr %next, i64 1
  %end = load i64, ptr %end.at
  br label %claim
claim:
  %first = atomicrmw add ptr %next, i64 %a1 monotonic
  %more = icmp slt i64 %first, %end
  br i1 %more, label %work, label %leave
work:
  %full = add i64 %first, %a1
  %last = call i64 @llvm.smin.i64(i64 %full, i64 %end)
  call i32 @"{name}"(ptr %result, ptr %error, i64 %first, i64 %last, {passed})
  br label %claim
leave:
  %count = add i64 %visited, 1
  %others = icmp slt i64 %count, %a0
  br i1 %others, label %visit, label %done
done:
  ret void
}}
declare i64 @llvm.smin.i64(i64, i64)
"""

_engines: list[Any] = []  # they own the loaded code


def target_machine(cpu: str = CPU_NAME, features: str = FEATURES) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    relocation = "static" if target.name.startswith("x86") else "pic" if "ppc" in target.name else "default"
    return target.create_target_machine(cpu, features, opt=3, reloc=relocation, jit=True)


def lower(kernel: tuple[Any, ...]) -> Any:
    """The LLVM module of a kernel, with its entry point."""
    build, dtype, *options = kernel
    body = build(dtype, *options)
    parameters = parameter_types(body, dtype)
    function = numba.cfunc(types.void(*parameters), **OPTIONS)(body)
    job = ["ptr" if isinstance(kind, types.CPointer) else "i64" for kind in parameters]
    loads = [
        f"  %p{i} = getelementptr i64, ptr %job, i64 {i}\n  %a{i} = load {job[i]}, ptr %p{i}"
        for i in range(len(job))
    ]
    entry = ENTRY.format(
        name=function.native_name.removeprefix("cfunc."),  # the C wrapper would need Python's symbols
        declared=", ".join(job[2:]),
        size=len(job),
        loads="\n".join(loads),
        passed=", ".join(f"{job[i]} %a{i}" for i in range(2, len(job))),
    )
    module = llvm.parse_assembly(function.inspect_llvm())
    module.link_in(llvm.parse_assembly(entry))
    for each in module.functions:
        if not each.is_declaration and each.name != "entry":
            each.linkage = "internal"
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(target_machine(), llvm.create_pipeline_tuning_options()))
    # A later process loads this code without Numba's run time, and LLVM aborts on a missing symbol.
    needed = [f.name for f in module.functions if f.is_declaration and not f.name.startswith("llvm.")]
    if needed:
        raise RuntimeError(f"Kernel {body.__name__} must be self-contained, but it calls {needed}")
    return module


def entry_address(kernel: tuple[Any, ...]) -> int:
    with global_compiler_lock:
        identity = llvm.llvm_version_info, llvm.get_process_triple(), CPU_NAME, FEATURES
        code = cached_code(kernel, identity, lambda: target_machine().emit_object(lower(kernel)))
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        _engines.append(engine)
        return engine.get_function_address("entry")
