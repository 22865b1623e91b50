/* Each metric is one field of one type of object, so they show just what a dump would. */
#include "daemon/metrics.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/text.h"
#include "common/util.h"
#include "daemon/core/dump.h"
#include "proto/counter_list.h"
#include "proto/device.h"

#define A(id) USNIC_ATTR_##id

enum {
	/* Holds any name or path, even escaped. */
	LABEL_SIZE = 1024
};

/* Lists of labels and of families end with a NULL name. */
struct label {
	const char *name;
	enum usnic_attribute attribute;
};

struct family {
	const char *name;
	const char *type;
	enum usnic_attribute attribute;
};

/* The metrics of one type of object. */
struct group {
	enum schema_object_type type;
	const char *prefix;
	const struct label *labels;
	const struct family *families;
};

/* clang-format off */
#define GAUGE(word, id) { (word), "gauge", A(id) }
#define TOTAL(word, id) { (word), "counter", A(STAT_##id) }
#define DEVICE_TOTAL(id, word, metric, text) TOTAL(metric, id),
#define LABELS(...) ((const struct label[]){ { "device", A(DEV_NAME) }, __VA_ARGS__ })
/* clang-format on */

static const struct family port_families[] = {
	GAUGE("state_id", PORT_STATE),
	GAUGE("physical_state_id", PORT_PHYS_STATE),
	{ 0 },
};

static const struct family counter_families[] = { COUNTER_LIST(DEVICE_TOTAL){ 0 } };

static const struct family limit_families[] = {
	GAUGE("vfs_limit", MAX_VF),
	GAUGE("qps_limit", MAX_QP),
	{ 0 },
};

static const struct family count_families[] = {
	GAUGE("contexts", COUNT_CTX), GAUGE("pds", COUNT_PD),
	GAUGE("mrs", COUNT_MR),	      GAUGE("cqs", COUNT_CQ),
	GAUGE("qps", COUNT_QP),	      GAUGE("vfs", COUNT_VF),
	GAUGE("flows", COUNT_FLOW),   GAUGE("srqs", COUNT_SRQ),
	GAUGE("cm_ids", COUNT_CM_ID), { 0 },
};

/* Few counters, because each is a series for every process. */
static const struct family account_families[] = {
	GAUGE("contexts", COUNT_CTX),
	GAUGE("pds", COUNT_PD),
	GAUGE("mrs", COUNT_MR),
	GAUGE("cqs", COUNT_CQ),
	GAUGE("qps", COUNT_QP),
	GAUGE("queue_memory_bytes", MEMORY_SIZE),
	GAUGE("registered_memory_bytes", MR_BYTES),
	TOTAL("data_transmitted_bytes_total", SENT_BYTES),
	TOTAL("data_received_bytes_total", RCVD_BYTES),
	TOTAL("packets_transmitted_total", SENT_PKTS),
	TOTAL("packets_received_total", RCVD_PKTS),
	TOTAL("req_cqes_errors_total", REQ_CQE_ERROR),
	TOTAL("resp_cqes_errors_total", RESP_CQE_ERROR),
	{ 0 },
};

static const struct group groups[] = {
	{ SCHEMA_DEV, "node_infiniband_", LABELS({ "port", A(PORT) }, { 0 }), port_families },
	{ SCHEMA_STAT, "", LABELS({ "port", A(PORT) }, { 0 }), counter_families },
	{ SCHEMA_DEV, "usnic_", LABELS({ 0 }), limit_families },
	{ SCHEMA_RES, "usnic_", LABELS({ 0 }), count_families },
	{ SCHEMA_CGROUP, "usnic_cgroup_", LABELS({ "cgroup", A(CGROUP) }, { "uid", A(UID) }, { 0 }),
	  account_families },
	{ SCHEMA_PROCESS, "usnic_process_",
	  LABELS({ "pid", A(PID) }, { "comm", A(COMM) }, { "uid", A(UID) }, { 0 }),
	  account_families },
};

/* A family's samples must stand together, so all the objects are described first. */
struct objects {
	struct record *records;
	size_t count;
	size_t capacity;
};

static void objects_done(struct objects *objects)
{
	for (size_t i = 0; i < objects->count; i++)
		record_done(&objects->records[i]);
	free(objects->records);
}

/* Takes over the record's memory, unless it fails. */
static int objects_add(struct objects *objects, struct record *record)
{
	if (objects->count == objects->capacity) {
		size_t capacity = 2 * objects->capacity + 1;
		struct record *records = reallocarray(objects->records, capacity, sizeof(*records));

		if (!records)
			return -ENOMEM;
		objects->records = records;
		objects->capacity = capacity;
	}
	objects->records[objects->count++] = *record;
	*record = (struct record){ 0 };
	return 0;
}

static int gather(struct core *core, enum schema_object_type type, uint32_t uid,
		  struct objects *objects)
{
	struct record record = { 0 };
	struct dump dump = { 0 };
	int error;

	record_put_number(&record, A(DETAILS), true);
	error = record.error ? record.error
			     : dump_open(&dump, core, type, record_root(&record), uid, NULL);
	while (!error) {
		int described = dump_next(&dump, &record);

		if (described == -ENOENT)
			break;
		/* An object that cannot be described costs only its own samples. */
		if (described == 0)
			error = objects_add(objects, &record);
	}
	dump_close(&dump);
	record_done(&record);
	return error;
}

static void write_label_value(FILE *stream, const struct field *object,
			      enum usnic_attribute attribute)
{
	char plain[LABEL_SIZE];

	if (schema_attributes[attribute].type != SCHEMA_TEXT) {
		/* Only the port is ever absent: a device does not name its one port. */
		fprintf(stream, "%" PRIu64, field_number(object, attribute, DEVICE_PORT));
		return;
	}
	text_escape(plain, sizeof(plain), field_data(object, attribute));
	for (const char *at = plain; *at; at++) {
		if (*at == '\\' || *at == '"')
			fputc('\\', stream);
		fputc(*at, stream);
	}
}

static void write_family(FILE *stream, const struct group *group, const struct family *family,
			 const struct objects *objects)
{
	fprintf(stream, "# HELP %s%s %s.\n# TYPE %s%s %s\n", group->prefix, family->name,
		schema_attributes[family->attribute].summary, group->prefix, family->name,
		family->type);
	for (size_t i = 0; i < objects->count; i++) {
		const struct field *object = record_root(&objects->records[i]);

		fprintf(stream, "%s%s", group->prefix, family->name);
		for (const struct label *label = group->labels; label->name; label++) {
			fprintf(stream, "%c%s=\"", label == group->labels ? '{' : ',', label->name);
			write_label_value(stream, object, label->attribute);
			fputc('"', stream);
		}
		fprintf(stream, "} %" PRIu64 "\n", field_number(object, family->attribute, 0));
	}
}

static int write_group(FILE *stream, struct core *core, const struct group *group, uint32_t uid)
{
	struct objects objects = { 0 };
	int error = gather(core, group->type, uid, &objects);

	if (!error && objects.count)
		for (const struct family *family = group->families; family->name; family++)
			write_family(stream, group, family, &objects);
	objects_done(&objects);
	return error;
}

int metrics_render(struct core *core, uint32_t uid, char **ret_text, struct refusal *refusal)
{
	char *text = NULL;
	size_t size;
	FILE *stream = open_memstream(&text, &size);
	bool failed = false;

	if (!stream)
		return refuse(refusal, -ENOMEM, "there is no memory for the metrics");
	fputs("# HELP usnic_build_info The daemon's version.\n"
	      "# TYPE usnic_build_info gauge\n"
	      "usnic_build_info{version=\"" PACKAGE_VERSION "\"} 1\n",
	      stream);
	for (size_t i = 0; i < ARRAY_SIZE(groups) && !failed; i++)
		failed = write_group(stream, core, &groups[i], uid) || ferror(stream);
	if (fclose(stream) != 0 || failed || !text) {
		free(text);
		return refuse(refusal, -ENOMEM, "there is no memory for the metrics");
	}
	*ret_text = text;
	return 0;
}
