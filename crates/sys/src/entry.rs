//! Where the static binary starts, on x86-64. The build script names it to the linker.
//!
//! The C library begins by relocating the program's data, which copies about a hundred pages, one fault each. One call
//! copies them all in two thirds of the time.

// SAFETY: the call changes no content, so its failure on an old kernel is harmless. `_start` reads only the stack and
// `rdx`, and gets both as the kernel left them.
std::arch::global_asm!(
    ".pushsection .text.toprope_start, \"ax\"",
    ".globl toprope_start",
    ".hidden toprope_start",
    "toprope_start:",
    "mov r8, rdx",
    "lea rdi, [rip + __init_array_start]",
    "and rdi, -4096",
    "lea rsi, [rip + _edata]",
    "sub rsi, rdi",
    "mov edx, {populate}",
    "mov eax, {madvise}",
    "syscall",
    "mov rdx, r8",
    "jmp _start",
    ".popsection",
    populate = const libc::MADV_POPULATE_WRITE,
    madvise = const libc::SYS_madvise,
);
