/* Programs cancel their threads, which must not happen while one holds a lock of ours. */
#ifndef COMMON_CANCEL_H
#define COMMON_CANCEL_H

#include <pthread.h>

/* Returns what cancel_restore() takes. */
static inline int cancel_defer(void)
{
	int state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
	return state;
}

static inline void cancel_restore(int state)
{
	pthread_setcancelstate(state, NULL);
}

#endif
