#include "daemon/core/core.h"

#include "daemon/core/device.h"

int core_init(struct core *core, const char *record_path, struct refusal *refusal)
{
	*core = (struct core){ 0 };
	for (int type = 0; type < SCHEMA_OBJECT_COUNT; type++)
		tracker_init(&core->trackers[type]);
	return ledger_open(&core->ledger, record_path, refusal);
}

void core_done(struct core *core)
{
	struct tracked *device;

	while ((device = TAILQ_FIRST(&core->trackers[SCHEMA_DEV].by_age)))
		device_destroy((struct device *)device);
	for (int type = 0; type < SCHEMA_OBJECT_COUNT; type++)
		tracker_done(&core->trackers[type]);
	idmap_done(&core->flows);
	idmap_done(&core->keys);
	idmap_done(&core->links);
	idmap_done(&core->tenants);
	policy_done(&core->policy);
	ledger_close(&core->ledger);
}
