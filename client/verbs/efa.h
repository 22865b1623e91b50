/* What the files of libefa share, and what the verbs need of them on an efa device. */
#ifndef CLIENT_VERBS_EFA_H
#define CLIENT_VERBS_EFA_H

#include "client/verbs/verbs.h"

enum {
	/* The slid of a completion whose sender has no handle. The numbers are those below it. */
	EFA_AHN_UNKNOWN = 0xffff,
};

/* Where a member ends, which is how much of the structure a caller needs to have it. */
#define END_OF(type, member) (offsetof(type, member) + sizeof(((type *)NULL)->member))

static inline bool context_is_efa(struct ibv_context *verbs)
{
	return context_of(verbs)->device.type == USNIC_DEVICE_EFA;
}

/*
 * efa.c: what every call checks first, the device and then inlen. Programs make these calls to
 * learn whether a device is an EFA, so -EOPNOTSUPP comes with no sentence.
 */
int efa_check_call(struct ibv_context *verbs, uint32_t inlen, size_t least,
		   struct refusal *refusal);

/* A structure that a caller passes, which may be older than ours, or newer. */
struct efa_input {
	const void *given;
	uint32_t inlen;
	/* The size of its first version, and of what we know. */
	size_t least;
	size_t known;
};

/*
 * The same checks, and that comp_mask and all that we do not know are 0. Copies the known part
 * into `to`, which the caller has zeroed.
 */
int efa_take_input(struct ibv_context *verbs, struct efa_input input, void *to,
		   struct refusal *refusal);

/* efa_ah.c. These do nothing on other devices, and the first nothing if it fails. */
int efa_ah_add(struct ah *ah, struct refusal *refusal);
void efa_ah_remove(struct ah *ah);
/* Under the engine's lock: the number of the PD's handles to that GID, or EFA_AHN_UNKNOWN. */
uint16_t efa_ah_number(const struct context *context, uint32_t pdn, const union ibv_gid *gid);

/* efa_cq.c */
struct verbs_cq;

void efa_cq_init(struct verbs_cq *self);
/* Under the engine's lock, each completes what describe_completion() has made of an entry. */
void efa_describe_completion(const struct cq_entry *entry, struct ibv_wc *completion);
void efa_describe_current(struct verbs_cq *self, const struct cq_entry *entry);

#endif
