/*
 * Hardware reaches registered memory by physical address, so libibverbs keeps those pages out of
 * reach of copy-on-write. Our engine goes through the program's own mappings, which fork() leaves
 * as they are: there is nothing to prepare.
 */
#include "client/verbs/abi/exports.h"

int ibv_fork_init(void)
{
	return 0;
}

enum ibv_fork_status ibv_is_fork_initialized(void)
{
	return IBV_FORK_UNNEEDED;
}

int ibv_dontfork_range(void *base, size_t size)
{
	(void)base;
	(void)size;
	return 0;
}

int ibv_dofork_range(void *base, size_t size)
{
	(void)base;
	(void)size;
	return 0;
}
