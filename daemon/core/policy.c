#include "daemon/core/policy.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* NULL for an empty array, too. */
static void *copy_array(const void *array, size_t count, size_t size)
{
	void *copy = count ? calloc(count, size) : NULL;

	return copy ? memcpy(copy, array, count * size) : NULL;
}

int policy_copy(const struct policy *policy, struct policy *ret_copy, struct refusal *refusal)
{
	struct policy copy = *policy;

	copy.users.ids = copy_array(policy->users.ids, copy.users.count, sizeof(uint32_t));
	copy.groups.ids = copy_array(policy->groups.ids, copy.groups.count, sizeof(uint32_t));
	copy.user_rules =
		copy_array(policy->user_rules, copy.user_rule_count, sizeof(struct quota_rule));
	if ((copy.users.count && !copy.users.ids) || (copy.groups.count && !copy.groups.ids) ||
	    (copy.user_rule_count && !copy.user_rules)) {
		policy_done(&copy);
		return refuse(refusal, -ENOMEM, "there is no memory for the configuration");
	}
	*ret_copy = copy;
	return 0;
}

void policy_done(struct policy *policy)
{
	free(policy->users.ids);
	free(policy->groups.ids);
	free(policy->user_rules);
	*policy = (struct policy){ 0 };
}

bool policy_is_administrator(uint32_t uid)
{
	return uid == 0 || uid == geteuid();
}

static bool is_listed(const struct id_list *list, uint32_t id)
{
	for (size_t i = 0; i < list->count; i++)
		if (list->ids[i] == id)
			return true;
	return list->all;
}

int policy_admit(const struct policy *policy, uint32_t uid, const gid_t *groups, size_t group_count,
		 struct refusal *refusal)
{
	if (!policy->restricted || policy_is_administrator(uid) || is_listed(&policy->users, uid))
		return 0;
	for (size_t i = 0; i < group_count; i++)
		if (is_listed(&policy->groups, groups[i]))
			return 0;
	return refuse(refusal, -EACCES,
		      "user %u may not use this daemon: see [access] in its configuration", uid);
}

const uint64_t *policy_limit(const struct policy *policy, uint32_t uid, enum quota_kind kind)
{
	for (size_t i = 0; i < policy->user_rule_count; i++)
		if (policy->user_rules[i].uid == uid && policy->user_rules[i].given[kind])
			return &policy->user_rules[i].limits[kind];
	return uid != 0 && policy->common_rule.given[kind] ? &policy->common_rule.limits[kind]
							   : NULL;
}
