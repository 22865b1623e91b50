#include "client/verbs/abi/unsupported.h"

#include <errno.h>

#include "client/lib/report.h"

int unsupported(const char *call)
{
	report(call, "this device does not support the call");
	return unsupported_quietly();
}

int unsupported_quietly(void)
{
	errno = EOPNOTSUPP;
	return EOPNOTSUPP;
}
