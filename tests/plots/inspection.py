"""Look up Bokeh models by their documented names."""


def find_model(layout, *names):
    """Return the model with the last name, searching inside the model of each name before it."""
    model = layout
    for name in names:
        model = model.select_one({"name": name})
    return model


def get_glyph_data(layout, *names):
    return find_model(layout, *names).data_source.data
