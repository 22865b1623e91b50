#include "client/verbs/abi/unsupported.h"

#include <errno.h>
#include <stdio.h>

int unsupported(const char *call)
{
	fprintf(stderr, "usnic: %s: this device does not support the call\n", call);
	return unsupported_quietly();
}

int unsupported_quietly(void)
{
	errno = EOPNOTSUPP;
	return EOPNOTSUPP;
}
