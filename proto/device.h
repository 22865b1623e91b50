/* What every device can do: the daemon enforces these, and clients advertise them. */
#ifndef PROTO_DEVICE_H
#define PROTO_DEVICE_H

#include <infiniband/verbs.h>

enum {
	DEVICE_PORT = 1,
	DEVICE_PKEY = 0xffff,
	/* With the NUL. */
	DEVICE_NAME_SIZE = IBV_SYSFS_NAME_MAX,
	DEVICE_GIDS_MAX = 32,

	DEVICE_WR_MAX = 32768,
	/* libfabric gives each endpoint the deepest send queue that an efa device offers. */
	EFA_SEND_WR_MAX = 4096,
	/*
	 * EFA programs keep 16 bits of a QPN. These stay clear of the ports that Linux gives out,
	 * which udp flows take as their QPNs.
	 */
	EFA_QPN_LOWEST = 0x400,
	EFA_QPN_HIGHEST = 0x7fff,
	DEVICE_SGE_MAX = 32,
	DEVICE_INLINE_MAX = 1024,
	DEVICE_CQE_MAX = 1 << 22,
	DEVICE_RD_ATOMIC_MAX = 128,

	/* QPNs, PSNs and SRQ numbers have 24 bits. */
	QPN_MASK = 0xffffff,
	PSN_MASK = 0xffffff,
	SRQN_MASK = 0xffffff,
	FLOW_LABEL_MASK = 0xfffff,
	/* A memory key is a random 24-bit index, never 0, above an 8-bit tag. */
	KEY_TAG_BITS = 8,
};

#define DEVICE_MESSAGE_MAX (UINT32_C(1) << 31)

enum port_physical_state {
	PORT_PHYS_POLLING = 2,
	PORT_PHYS_DISABLED = 3,
	PORT_PHYS_TRAINING = 4,
	PORT_PHYS_LINK_UP = 5,
};

/* 0 for a value that is no MTU. */
static inline uint32_t mtu_to_bytes(enum ibv_mtu mtu)
{
	return mtu >= IBV_MTU_256 && mtu <= IBV_MTU_4096 ? 128U << mtu : 0;
}

/* The largest MTU that fits, and at least the smallest. */
static inline enum ibv_mtu mtu_from_bytes(uint32_t bytes)
{
	enum ibv_mtu mtu = IBV_MTU_4096;

	while (mtu > IBV_MTU_256 && mtu_to_bytes(mtu) > bytes)
		mtu--;
	return mtu;
}

#endif
