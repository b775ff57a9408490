#include "mca/btl_vbuf.h"

#include "opal/mca/btl/base/base.h"

#include <string.h>

static const char *selection(void)
{
    const char *text = opal_btl_base_framework.framework_selection;
    return text ? text : "";
}

static bool is_list_of_names(const char *text)
{
    return *text && *text != '^';
}

bool btl_vbuf_is_named(const char *component)
{
    return is_list_of_names(selection()) && vbuf_words_contain(selection(), component);
}

bool btl_vbuf_is_selected(const char *component)
{
    const char *text = selection();
    return vbuf_words_contain(text + strspn(text, "^"), component) == is_list_of_names(text);
}
