#include "client/engine/paging.h"

#include <sched.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include "client/engine/syscall.h"
#include "common/util.h"

/* The call is process_vm_readv or process_vm_writev; the memory that may fault is in `pieces`. */
static bool transfer(long call, const char *ours, size_t length, const struct iovec *pieces,
		     unsigned long count)
{
	const struct iovec local = { (void *)ours, length };
	int saved_errno = errno;
	/* By thread, because the process's id stops working if its first thread exits. */
	long moved = syscall(call, (long)gettid(), &local, 1UL, pieces, count, 0UL);

	errno = saved_errno;
	return moved == (long)length;
}

bool paging_read(char *to, const char *memory, size_t length)
{
	const struct iovec whole = { (void *)memory, length };

	return transfer(SYS_process_vm_readv, to, length, &whole, 1);
}

bool paging_write(char *memory, const char *from, size_t length)
{
	size_t tail = MIN(length, sizeof(uint64_t));
	/* The kernel finishes each piece before the next, so the last word lands last. */
	const struct iovec pieces[] = { { memory, length - tail },
					{ memory + (length - tail), tail } };

	return transfer(SYS_process_vm_writev, from, length, pieces, ARRAY_SIZE(pieces));
}

bool paging_is_available(void)
{
	char from = 0;
	char to;

	return paging_read(&to, &from, 1) && paging_write(&to, &from, 1);
}

/*
 * The kernel has no 64-bit atomic operation to offer, so the contexts of a process take turns. The
 * lock holds its owner's process id: one that a forked child inherits is free.
 */
static _Atomic pid_t updater;

bool paging_update(char *memory, const uint64_t *compare, uint64_t operand, uint64_t *ret_old)
{
	pid_t self = getpid();
	uint64_t old = 0;
	bool done;

	while (atomic_exchange(&updater, self) == self)
		sched_yield();
	done = paging_read((char *)&old, memory, sizeof(old));
	if (done && (!compare || *compare == old)) {
		uint64_t value = compare ? operand : old + operand;

		done = paging_write(memory, (const char *)&value, sizeof(value));
	}
	atomic_store(&updater, 0);
	if (done)
		*ret_old = old;
	return done;
}

/* Calls madvise or msync on the pages that hold a range. */
static bool call_on_pages(long call, const void *memory, size_t length, long how)
{
	size_t lead = (uintptr_t)memory & (sysconf(_SC_PAGESIZE) - 1);
	int saved_errno = errno;
	long result;

	if (length > UINTPTR_MAX - (uintptr_t)memory)
		return false;
	result = TEMP_FAILURE_RETRY(
		syscall(call, (uintptr_t)memory - lead, length ? lead + length : 0, how));
	errno = saved_errno;
	return result == 0;
}

bool paging_populate(void *memory, size_t length, bool for_writing)
{
	int advice = for_writing ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;

	if (call_on_pages(SYS_madvise, memory, length, advice))
		return true;
	/* Linux before 5.14 refuses the advice even for no bytes; it can tell what is mapped. */
	return !call_on_pages(SYS_madvise, memory, 0, advice) &&
	       call_on_pages(SYS_msync, memory, length, MS_ASYNC);
}

bool paging_write_back(void *memory, size_t length)
{
	return call_on_pages(SYS_msync, memory, length, MS_SYNC);
}
