/* The lock that favours one thread. */
#include "client/engine/lock.h"
#include "tests/unit/seeded.h"

enum {
	THREADS = LOCK_SEATS + 2,
	BURSTS = 150,
	BURST = 4 * LOCK_TURNS_TO_FAVOUR,
};

static struct lock lock;
/* Under the lock. */
static volatile uint64_t total;
static uint64_t favoured;

static void add_one(void)
{
	uint64_t before = total;

	/* Long enough for another thread to come in, if it could. */
	for (volatile int i = 0; i < 20; i++)
		;
	total = before + 1;
	favoured += lock.entered_by != NULL;
	lock_release(&lock);
}

static void *work_in_bursts(void *unused)
{
	for (int burst = 0; burst < BURSTS; burst++) {
		for (int i = 0; i < BURST; i++) {
			lock_acquire(&lock);
			add_one();
		}
		lock_acquire_last(&lock);
		add_one();
	}
	return unused;
}

static void win_favour(void)
{
	lock_init(&lock);
	for (int i = 0; i < LOCK_TURNS_TO_FAVOUR; i++) {
		lock_acquire(&lock);
		lock_release(&lock);
	}
	assert_non_null(lock.favourite);
}

static void no_two_threads_are_ever_inside(void **state)
{
	pthread_t threads[THREADS];

	(void)state;
	win_favour();
	for (int i = 1; i < THREADS; i++)
		assert_int_equal(pthread_create(&threads[i], NULL, work_in_bursts, NULL), 0);
	work_in_bursts(NULL);
	for (int i = 1; i < THREADS; i++)
		assert_int_equal(pthread_join(threads[i], NULL), 0);
	assert_int_equal(total, THREADS * BURSTS * (BURST + 1));
	assert_true(favoured > 0);
}

/* As exit() does when a signal handler calls it. */
static void a_holder_that_comes_again_gives_up_in_time(void **state)
{
	(void)state;
	win_favour();
	lock_acquire(&lock);
	assert_false(lock_acquire_by(&lock, monotonic_ns() + NSEC_PER_MSEC));
	lock_release(&lock);
	assert_true(lock_acquire_by(&lock, monotonic_ns() + NSEC_PER_SEC));
	assert_false(lock_acquire_by(&lock, monotonic_ns() + NSEC_PER_MSEC));
	lock_release(&lock);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(no_two_threads_are_ever_inside),
		cmocka_unit_test(a_holder_that_comes_again_gives_up_in_time),
	};

	locks_allow_favour();
	return cmocka_run_group_tests(tests, NULL, NULL);
}
