#include "client/ctl/change.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "client/lib/control.h"
#include "common/text.h"
#include "proto/device.h"
#include "proto/settings.h"

typedef int request_parser(char **words, struct record *request, struct refusal *refusal);

static int put_device(const char *name, struct record *request, struct refusal *refusal)
{
	if (!name || !name[0] || strlen(name) >= DEVICE_NAME_SIZE)
		return refuse(refusal, -EINVAL, "a device's name is needed, of 1 to %d characters",
			      DEVICE_NAME_SIZE - 1);
	record_put_text(request, USNIC_ATTR_DEV_NAME, name);
	return 0;
}

static int put_setting(const char *key, const char *value, struct record *request,
		       struct refusal *refusal)
{
	struct setting_value setting;
	struct refusal cause;

	if (!value)
		return refuse(refusal, -EINVAL, "%s needs a value", key);
	if (settings_parse(key, value, &setting, &cause))
		return refuse(refusal, -EINVAL, "%.64s: %s", key, cause.text);
	if (field_find(record_root(request), setting.attribute))
		return refuse(refusal, -EINVAL, "%s is given twice", key);
	if (schema_attributes[setting.attribute].type == SCHEMA_TEXT)
		record_put_text(request, setting.attribute, setting.text);
	else
		record_put_number(request, setting.attribute, setting.number);
	return 0;
}

/* As in ip(8), "dev" or "name" may come before the name. */
static char **skip_keyword(char **words)
{
	size_t count = 0;

	while (words[count])
		count++;
	if (count && count % 2 == 0 &&
	    (strcmp(words[0], "dev") == 0 || strcmp(words[0], "name") == 0))
		return words + 1;
	return words;
}

static int parse_add(char **words, struct record *request, struct refusal *refusal)
{
	int error;

	words = skip_keyword(words);
	error = put_device(*words++, request, refusal);
	/* A key with no value is refused, so this never steps over the end. */
	for (; !error && words[0]; words += 2)
		error = put_setting(words[0], words[1], request, refusal);
	return error;
}

static int parse_set(char **words, struct record *request, struct refusal *refusal)
{
	if (words[0] && !skip_keyword(words)[1])
		return refuse(refusal, -EINVAL, "set needs a key and a value, such as \"vfs 64\"");
	return parse_add(words, request, refusal);
}

static int parse_delete(char **words, struct record *request, struct refusal *refusal)
{
	words = skip_keyword(words);
	if (words[0] && words[1])
		return refuse(refusal, -EINVAL, "delete takes one device, and \"%s\" follows it",
			      words[1]);
	return put_device(words[0], request, refusal);
}

static int put_qpn(const char *text, struct record *request, struct refusal *refusal)
{
	uint64_t qpn;
	const char *end = text_scan_number(text, &qpn);

	if (!end || *end || qpn > QPN_MASK)
		return refuse(refusal, -EINVAL, "\"%.64s\" is not the number of one QP", text);
	if (field_find(record_root(request), USNIC_ATTR_LQPN))
		return refuse(refusal, -EINVAL, "fail takes one QP");
	record_put_number(request, USNIC_ATTR_LQPN, qpn);
	return 0;
}

static int parse_fail(char **words, struct record *request, struct refusal *refusal)
{
	int error = 0;

	for (; !error && words[0]; words++) {
		bool is_device = text_abbreviates(words[0], "dev");

		if ((is_device || text_abbreviates(words[0], "lqpn")) && !*++words)
			return refuse(refusal, -EINVAL, "%s needs a value", words[-1]);
		error = (is_device ? put_device : put_qpn)(words[0], request, refusal);
	}
	if (!error && !field_find(record_root(request), USNIC_ATTR_LQPN))
		return refuse(refusal, -EINVAL, "fail needs a QP, as \"lqpn N\"");
	return error;
}

static int change(struct invocation *invocation, enum usnic_command command, request_parser *parse)
{
	struct control control = CONTROL_CLOSED;
	struct record request = { 0 };
	struct refusal refusal;
	int status = EXIT_SUCCESS;

	if (parse(invocation->words, &request, &refusal))
		status = complain_of_usage(invocation, "%s", refusal.text);
	else if (control_connect(&control, NULL, &refusal) ||
		 control_call(&control, command, &request, &request, NULL, &refusal))
		status = complain("%s", refusal.text);
	control_close(&control);
	record_done(&request);
	return status;
}

int change_add_device(struct invocation *invocation)
{
	return change(invocation, USNIC_CMD_DEV_NEW, parse_add);
}

int change_set_device(struct invocation *invocation)
{
	return change(invocation, USNIC_CMD_DEV_SET, parse_set);
}

int change_delete_device(struct invocation *invocation)
{
	return change(invocation, USNIC_CMD_DEV_DEL, parse_delete);
}

int change_fail_qp(struct invocation *invocation)
{
	return change(invocation, USNIC_CMD_QP_FAIL, parse_fail);
}
