/* For the files that define calls which the device does not offer. */
#pragma once

#include "client/verbs/abi/exports.h"

/* Those calls keep their prototypes, and have no use for their arguments. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

/* Tells the user that @call is not offered. Sets errno to EOPNOTSUPP, and returns that too. */
int unsupported(const char *call);

/* The same without the message, for calls that programs make to learn what a device can do. */
int unsupported_quietly(void);
