#include "tools/findings.h"

#include "tools/json.h"
#include "tools/text.h"

#include <string.h>

static const char *const severity_names[] = {[WARNING] = "warning", [FAULT] = "fault"};

void findings_add(struct finding **list, struct finding finding)
{
    while (*list && (*list)->severity >= finding.severity)
        list = &(*list)->next;
    finding.next = *list;
    *list = memcpy(scratch(1, sizeof finding), &finding, sizeof finding);
}

size_t findings_count(const struct finding *list, enum severity severity)
{
    size_t count = 0;
    for (; list; list = list->next)
        count += list->severity == severity;
    return count;
}

void findings_print(const struct finding *list, size_t at_most)
{
    for (; list && at_most > 0; list = list->next, at_most--) {
        printf("%s: %s%s\n",
               paint(list->severity == FAULT ? RED : YELLOW, severity_names[list->severity]),
               list->host ? format("%s: ", list->host) : "", list->problem);
        /* A run of findings with the same fix gets it once. */
        if (at_most == 1 || !list->next || strcmp(list->fix, list->next->fix) != 0)
            printf("  fix: %s\n", list->fix);
    }
    if (list)
        printf("... and %zu more faults and %zu more warnings; --json lists them all\n",
               findings_count(list, FAULT), findings_count(list, WARNING));
}

void findings_write_json(const struct finding *list)
{
    json_begin_array("problems");
    for (; list; list = list->next) {
        json_begin_object(NULL);
        json_string("severity", severity_names[list->severity]);
        json_string("kind", list->kind);
        json_string("host", list->host);
        json_string("problem", list->problem);
        json_string("fix", list->fix);
        json_end_object();
    }
    json_end_array();
}
