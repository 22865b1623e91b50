#include "daemon/core/random.h"

#include <errno.h>
#include <sys/random.h>

#include "common/util.h"

/* Saves a system call for each number. 256 bytes are the most that the kernel always gives whole.
 */
static uint32_t stock[256 / sizeof(uint32_t)];
static size_t left;

int random_number(uint32_t *ret_number)
{
	if (!left) {
		if (getrandom(stock, sizeof(stock), 0) < 0)
			return -errno;
		left = ARRAY_SIZE(stock);
	}
	*ret_number = stock[--left];
	return 0;
}
