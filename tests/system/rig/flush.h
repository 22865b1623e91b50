/* FLUSH, for headers that are too old to have it. */
#pragma once

#include "tests/system/rig/rig.h"

#ifndef NEWER_VERBS
/* Macros, so that they do no harm where the headers have the enumerators. */
#define IBV_ACCESS_FLUSH_GLOBAL (1 << 8)
#define IBV_ACCESS_FLUSH_PERSISTENT (1 << 9)
#define IBV_QP_EX_WITH_FLUSH (1 << 11)
#define IBV_WC_FLUSH 8
#define IBV_WR_FLUSH 14
#define IBV_FLUSH_GLOBAL 1
#define IBV_FLUSH_PERSISTENT 2
#define IBV_FLUSH_RANGE 0
#define IBV_FLUSH_MR 1

typedef void flush_method(struct ibv_qp_ex *qp, uint32_t key, uint64_t address, size_t length,
			  uint8_t placement, uint8_t level);

static inline flush_method *flush_of(struct ibv_qp_ex *qp)
{
	flush_method *method;

	memcpy(&method, (char *)qp + offsetof(struct ibv_qp_ex, wr_atomic_write) + sizeof(method),
	       sizeof(method));
	return method;
}

#define ibv_wr_flush(qp, ...) flush_of(qp)(qp, __VA_ARGS__)
#endif
