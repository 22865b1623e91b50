#include "client/lib/report.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/cancel.h"

void report(const char *what, const char *sentence)
{
	const char *quiet = secure_getenv("USNIC_QUIET");
	int saved_errno = errno;
	int state = cancel_defer();

	if (sentence[0] && !(quiet && quiet[0]))
		fprintf(stderr, "usnic: %s: %s\n", what, sentence);
	cancel_restore(state);
	errno = saved_errno;
}
