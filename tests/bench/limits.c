/*
 * The floors under a software RDMA device on this machine: what the bare
 * mechanisms cost with no protocol on top. Needs two CPUs.
 *
 *     limits CPU CPU [NAME]
 */
#include <err.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
	LINE = 128,
	CHUNK = 64 << 10,
	SLOTS = 8,
	CROSS_BATCHES = 15000,
	MESSAGE = 1 << 20
};

struct shared {
	_Alignas(LINE) atomic_ulong ping; /* written by the parent */
	_Alignas(LINE) atomic_ulong pong; /* written by the child */
	_Alignas(LINE) atomic_bool ready; /* set by the child, once it is pinned and warm */
	_Alignas(LINE) char slot[SLOTS][CHUNK];
};

static struct shared *shm;
static char *source, *sink;
static int parent_cpu, child_cpu;

static double now(void)
{
	struct timespec t;

	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec + t.tv_nsec * 1e-9;
}

static void pin(int cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	if (sched_setaffinity(0, sizeof(set), &set) < 0)
		err(1, "cannot run on CPU %d", cpu);
}

/* Runs `mine` here and `theirs` in a child on the other CPU; returns seconds. */
static double pair(void (*mine)(long, pid_t), void (*theirs)(long), long count)
{
	shm->ping = shm->pong = 0;
	shm->ready = false;
	pid_t child = fork();

	if (child < 0)
		err(1, "fork");
	if (child == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		pin(child_cpu);
		memset(sink, 1, MESSAGE);
		shm->ready = true;
		theirs(count);
		_exit(0);
	}
	while (!shm->ready)
		;
	double start = now();

	mine(count, child);
	double spent = now() - start;

	waitpid(child, NULL, 0);
	return spent;
}

static void ping(long count, pid_t peer)
{
	(void)peer;
	for (unsigned long i = 1; i <= (unsigned long)count; i++) {
		atomic_store_explicit(&shm->ping, i, memory_order_release);
		while (atomic_load_explicit(&shm->pong, memory_order_acquire) != i)
			;
	}
}

static void pong(long count)
{
	for (unsigned long i = 1; i <= (unsigned long)count; i++) {
		while (atomic_load_explicit(&shm->ping, memory_order_acquire) != i)
			;
		atomic_store_explicit(&shm->pong, i, memory_order_release);
	}
}

static void produce(long count, pid_t peer)
{
	(void)peer;
	for (unsigned long i = 0; i < (unsigned long)count; i++) {
		while (i - shm->pong >= SLOTS)
			;
		memcpy(shm->slot[i % SLOTS], source + i * CHUNK % MESSAGE, CHUNK);
		shm->ping = i + 1;
	}
	while (shm->pong != (unsigned long)count)
		;
}

static void consume(long count)
{
	for (unsigned long i = 0; i < (unsigned long)count; i++) {
		while (shm->ping == i)
			;
		memcpy(sink + i * CHUNK % MESSAGE, shm->slot[i % SLOTS], CHUNK);
		shm->pong = i + 1;
	}
}

/* Seconds for each batch of writes. */
static double batch_times[CROSS_BATCHES];

static void cross_write(long count, pid_t peer)
{
	struct iovec from = { source, sizeof(uint64_t) }, to = { sink, sizeof(uint64_t) };

	for (int batch = 0; batch < CROSS_BATCHES; batch++) {
		double start = now();

		for (long i = 0; i < count; i++)
			if (process_vm_writev(peer, &from, 1, &to, 1, 0) < 0)
				err(1, "process_vm_writev");
		batch_times[batch] = now() - start;
	}
	shm->ping = 1;
}

static void stand_by(long count)
{
	(void)count;
	while (!shm->ping)
		;
}

static double cache_line(long count)
{
	return pair(ping, pong, count) / count / 2 * 1e6;
}

static double two_copy_ring(long count)
{
	return count * (double)CHUNK / pair(produce, consume, count) / 1e9;
}

static int compare_times(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

/* A median, like the latency that is held against it. */
static double vm_writev_8(long count)
{
	pair(cross_write, stand_by, count);
	qsort(batch_times, CROSS_BATCHES, sizeof(*batch_times), compare_times);
	return batch_times[CROSS_BATCHES / 2] / count * 1e6;
}

static const struct floor {
	const char *name;
	const char *unit;
	double (*measure)(long count);
	long count;
} floors[] = {
	{ "cache_line", "us", cache_line, 1000000 }, /* one way */
	{ "two_copy_ring", "GB/s", two_copy_ring, 40000 },
	{ "vm_writev_8", "us", vm_writev_8, 10 }, /* a batch */
};

static int parse_cpu(const char *text)
{
	char *end;
	long cpu = strtol(text, &end, 10);

	if (end == text || *end || cpu < 0 || cpu >= CPU_SETSIZE)
		errx(2, "\"%s\" is not a CPU number", text);
	return (int)cpu;
}

int main(int argc, char **argv)
{
	bool found = false;

	if (argc != 3 && argc != 4)
		errx(2, "usage: limits CPU CPU [NAME]");
	parent_cpu = parse_cpu(argv[1]);
	child_cpu = parse_cpu(argv[2]);
	if (parent_cpu == child_cpu)
		errx(2, "both sides spin, so they need different CPUs");
	/* Try the child's CPU here, where a failure leaves nobody waiting. */
	pin(child_cpu);
	pin(parent_cpu);

	shm = mmap(NULL, sizeof(*shm), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	source = aligned_alloc(4096, MESSAGE);
	sink = aligned_alloc(4096, MESSAGE);
	if (shm == MAP_FAILED || !source || !sink)
		err(1, "cannot allocate the buffers");
	memset(source, 7, MESSAGE);
	memset(sink, 1, MESSAGE);

	for (size_t i = 0; i < sizeof(floors) / sizeof(floors[0]); i++) {
		const struct floor *floor = &floors[i];

		if (argc == 4 && strcmp(argv[3], floor->name) != 0)
			continue;
		printf("%s %.4f %s\n", floor->name, floor->measure(floor->count), floor->unit);
		found = true;
	}
	if (!found)
		errx(2, "no floor is called \"%s\"", argv[3]);
	return 0;
}
