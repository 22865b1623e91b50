/* Finding the other parts of an installation that may have been moved or staged. */
#ifndef CLIENT_CTL_INSTALLATION_H
#define CLIENT_CTL_INSTALLATION_H

#include <limits.h>

#include "common/refusal.h"

/*
 * Finds the file that was configured to be at an absolute path: in the same place relative to this
 * executable as to bindir, else at that very path. The result has no symbolic links.
 */
int installation_find(const char *configured, char ret_path[static PATH_MAX],
		      struct refusal *refusal);

#endif
