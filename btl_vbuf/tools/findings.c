#include "tools/findings.h"

#include "tools/text.h"

#include <string.h>

static const char *const severity_names[] = {[WARNING] = "warning", [FAULT] = "fault"};

void findings_add(struct finding **list, enum severity severity, const char *kind, const char *host,
                  const char *problem, const char *fix)
{
    while (*list && (*list)->severity >= severity)
        list = &(*list)->next;
    struct finding finding = {*list, severity, kind, host, problem, fix};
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

json_t *findings_json(const struct finding *list)
{
    json_t *array = json_array();
    for (; list; list = list->next)
        append_json(array,
                    OBJECT_JSON({"severity", text_json(severity_names[list->severity])},
                                {"kind", text_json(list->kind)}, {"host", text_json(list->host)},
                                {"problem", text_json(list->problem)},
                                {"fix", text_json(list->fix)}));
    return array;
}
