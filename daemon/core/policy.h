/* Who may use the daemon, and how much of it. */
#ifndef DAEMON_CORE_POLICY_H
#define DAEMON_CORE_POLICY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "common/refusal.h"

enum quota_kind {
	QUOTA_CONNECTIONS,
	QUOTA_VFS,
	QUOTA_QPS,
	QUOTA_CQS,
	QUOTA_PDS,
	QUOTA_MRS,
	QUOTA_MWS,
	QUOTA_AHS,
	QUOTA_SRQS,
	QUOTA_CM_IDS,
	QUOTA_CM_CHANNELS,
	QUOTA_PORTS,
	QUOTA_LINKS,
	/* In bytes. */
	QUOTA_MEMORY,

	QUOTA_KIND_COUNT
};

#define QUOTA_UNLIMITED UINT64_MAX

struct quota_rule {
	uint32_t uid;
	bool given[QUOTA_KIND_COUNT];
	uint64_t limits[QUOTA_KIND_COUNT];
};

struct id_list {
	uint32_t *ids;
	size_t count;
	/* Stands for every id. */
	bool all;
};

/* All zero lets everybody in, with the built-in quotas. */
struct policy {
	/* Whether only administrators and those in the two lists may connect. */
	bool restricted;
	struct id_list users;
	struct id_list groups;
	/* For every user but root. Its uid means nothing. */
	struct quota_rule common_rule;
	struct quota_rule *user_rules;
	size_t user_rule_count;
};

int policy_copy(const struct policy *policy, struct policy *ret_copy, struct refusal *refusal);
void policy_done(struct policy *policy);

/* Root, and the user that runs the daemon. */
bool policy_is_administrator(uint32_t uid);

/* -EACCES unless the user may connect. groups has the primary group and the supplementary ones. */
int policy_admit(const struct policy *policy, uint32_t uid, const gid_t *groups, size_t group_count,
		 struct refusal *refusal);

/* The limit that the configuration gives a user; NULL if it leaves that to the daemon. */
const uint64_t *policy_limit(const struct policy *policy, uint32_t uid, enum quota_kind kind);

#endif
