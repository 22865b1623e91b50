/* The show command of every object. */
#ifndef CLIENT_CTL_SHOW_H
#define CLIENT_CTL_SHOW_H

#include "client/ctl/command.h"

int show_objects(struct invocation *invocation);

/* Whether the word is, or shortens, one of the object's filter keys. */
bool show_is_filter(const struct schema_object *object, const char *word);
void show_print_filters(const struct schema_object *object);

#endif
