#include "client/view/hook.h"

#include <dlfcn.h>
#include <stdatomic.h>

#define NAME(name) #name,
static const char *const names[] = { NEXT_LIST(NAME) };
static _Atomic(void *) functions[NEXT_COUNT];

void *hook_next(enum next_function function)
{
	void *next = atomic_load_explicit(&functions[function], memory_order_relaxed);

	if (!next) {
		int saved = errno;

		next = dlsym(RTLD_NEXT, names[function]);
		atomic_store_explicit(&functions[function], next, memory_order_relaxed);
		errno = saved;
	}
	return next;
}

/* dlsym() is not for signal handlers, so only other constructors ever find a gap. */
static __attribute__((constructor)) void find_next_functions(void)
{
	for (int function = 0; function < NEXT_COUNT; function++)
		hook_next(function);
}
