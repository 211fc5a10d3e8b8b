// SPDX-License-Identifier: GPL-2.0
/*
 * Has the guest's kernel write each patch to its own code twice.
 *
 * When an emulated CPU writes to code, QEMU first drops its translation of that code and then stores the
 * bytes. Another CPU can translate the old bytes in between, and that translation stays in use. The kernel
 * puts a breakpoint on an instruction while it changes it, so what stays is a breakpoint that nobody owns:
 * Linux 6.1 runs into it for ever, and 6.12 panics. The second write drops that translation, and by then
 * the bytes in memory are the new ones.
 */
#include <linux/ftrace.h>
#include <linux/module.h>

static unsigned char function[] = "text_poke_memcpy";

static void notrace write_first(unsigned long ip, unsigned long caller, struct ftrace_ops *ops,
				struct ftrace_regs *saved)
{
	struct pt_regs *arguments = ftrace_get_regs(saved);

	memcpy((void *)arguments->di, (void *)arguments->si, arguments->dx);
}

static struct ftrace_ops hook = { .func = write_first, .flags = FTRACE_OPS_FL_SAVE_REGS };

static int __init start(void)
{
	return ftrace_set_filter(&hook, function, sizeof(function) - 1, 0) ?: register_ftrace_function(&hook);
}

static void __exit stop(void)
{
	unregister_ftrace_function(&hook);
	ftrace_free_filter(&hook);
}

module_init(start);
module_exit(stop);
MODULE_DESCRIPTION("Writes each patch to kernel code twice, for QEMU's software emulation");
MODULE_LICENSE("GPL");
