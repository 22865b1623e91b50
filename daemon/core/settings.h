/* The settings that a device may have. */
#ifndef DAEMON_CORE_SETTINGS_H
#define DAEMON_CORE_SETTINGS_H

#include "daemon/core/ledger.h"

/* Each of these checks one value, and stores it. */
int device_settings_name(struct device_settings *settings, const char *name,
			 struct refusal *refusal);
int device_settings_set(struct device_settings *settings, enum usnic_attribute attribute,
			uint64_t value, struct refusal *refusal);

/* Checks every value, and that they go together. */
int device_settings_check(const struct device_settings *settings, struct refusal *refusal);

#endif
