/* The variables that put a program on the device. Each call changes our own environment. */
#ifndef CLIENT_CTL_ENVIRONMENT_H
#define CLIENT_CTL_ENVIRONMENT_H

#include "common/refusal.h"

/* Makes programs load the library at that absolute path. A second call changes nothing. */
int environment_use_library(const char *library, struct refusal *refusal);

int environment_set(const char *name, const char *value, struct refusal *refusal);

#endif
