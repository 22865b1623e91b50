/* A mutex at which the progress thread lets the program's threads go first. */
#ifndef CLIENT_ENGINE_LOCK_H
#define CLIENT_ENGINE_LOCK_H

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "common/util.h"

struct lock {
	pthread_mutex_t mutex;
	/* The program's threads that are blocked on it. */
	atomic_uint waiters;
};

#define LOCK_INITIALIZER                                                                           \
	{                                                                                          \
		.mutex = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP                                     \
	}

static inline void lock_init(struct lock *lock)
{
	*lock = (struct lock)LOCK_INITIALIZER;
}

static inline void lock_acquire(struct lock *lock)
{
	if (likely(pthread_mutex_trylock(&lock->mutex) == 0))
		return;
	atomic_fetch_add_explicit(&lock->waiters, 1, memory_order_relaxed);
	pthread_mutex_lock(&lock->mutex);
	atomic_fetch_sub_explicit(&lock->waiters, 1, memory_order_relaxed);
}

/* A mutex is not fair: a thread that takes it again at once would starve those asleep on it. */
static inline void lock_acquire_last(struct lock *lock)
{
	if (atomic_load_explicit(&lock->waiters, memory_order_relaxed)) {
		uint64_t deadline = monotonic_ns() + 200 * NSEC_PER_USEC;

		do
			sched_yield();
		while (atomic_load_explicit(&lock->waiters, memory_order_relaxed) &&
		       monotonic_ns() < deadline);
	}
	pthread_mutex_lock(&lock->mutex);
}

static inline void lock_release(struct lock *lock)
{
	pthread_mutex_unlock(&lock->mutex);
}

#endif
