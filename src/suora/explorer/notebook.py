# marimo writes this file, and gives cells neither types nor returns.
# mypy: ignore-errors

import marimo

__generated_with = "0.26.1"
app = marimo.App(width="medium", app_title="suora explorer")

with app.setup:
    import marimo as mo

    from suora.explorer import controls, page
    from suora.explorer.collinearity import CollinearityLesson
    from suora.explorer.degrees import DegreeLesson
    from suora.explorer.line import LineLesson
    from suora.explorer.tables import NumericColumns, given_table


@app.cell(hide_code=True)
def _():
    mo.md("""
    # Least squares, by hand

    ## 1. Choose the points

    Regression looks for the line that best predicts y from x. The coffee data sets the backspaces typed against
    the coffee drunk. Start there, then try a shape, draw your own points, or load a file.
    """)
    return


@app.cell
def _():
    given = given_table()
    memory = controls.Memory(given or NumericColumns())
    source = controls.source_picker(given)
    drawing = controls.canvas()
    upload = controls.file_button()
    mo.vstack([page.stylesheet(), source], gap=0)
    return drawing, memory, source, upload


@app.cell
def _(memory, upload):
    loaded = memory.take(upload)
    reading = controls.reading_pickers(loaded, memory)
    return loaded, reading


@app.cell
def _(loaded, memory, reading):
    table = controls.table_of(loaded, reading.value, memory)
    x_column, y_column = controls.column_pickers(table, memory.columns)
    return table, x_column, y_column


@app.cell
def _(drawing, memory, reading, source, upload, x_column, y_column):
    controls.source_tools(source.choice, drawing, upload, memory, reading, x_column, y_column)
    return


@app.cell
def _(drawing, memory, source, table, x_column, y_column):
    points = controls.chosen_points(source.choice, drawing.marks, table, x_column.value, y_column.value, memory)
    controls.account(points)
    return (points,)


@app.cell(hide_code=True)
def _():
    mo.md("""
    ## 2. Fit a line by hand

    A residual is how far a point lies above or below your line, y = mx + b. Square each residual and add the squares
    up to get the SSE, the sum of squared errors. Move the sliders to make it as small as you can.
    """)
    return


@app.cell
def _(memory, points, source):
    mo.stop(points.obstacle, controls.obstacle("line", points))
    line = LineLesson(points)
    m, b = controls.line_sliders(line, source.choice, memory)
    show_best = mo.ui.switch(label="Best line")
    controls.side_by_side(m, b, show_best)
    return b, line, m, show_best


@app.cell
def _(b, line, m, show_best):
    line.by_hand(m.number, b.number, show_best.value)
    return


@app.cell(hide_code=True)
def _():
    mo.md("""
    ## 3. Let the algorithms do it

    The map of the SSE is a bowl with one lowest point, and each algorithm takes its own route there. On easy data
    they all arrive at the same m and b. They differ in speed, and in how many digits survive on hard data.
    """)
    return


@app.cell
def _(points):
    mo.stop(points.obstacle, controls.obstacle("routes", points))
    return


@app.cell
def _(b, line, m):
    line.routes(m.number, b.number)
    return


@app.cell(hide_code=True)
def _():
    mo.md("""
    ## 4. Bend the line

    A polynomial of higher degree bends more, so its error on the points it was fitted to, the training error, can
    only fall. The validation error is the fair test: leave each point out in turn, fit the rest, and predict it.
    When that error rises again, the curve has begun to follow the noise. A penalty on large coefficients, a ridge,
    calms it: 0 is none, and each step is ten times the one before.
    """)
    return


@app.cell
def _():
    degree = controls.degree_slider()
    penalty = controls.penalty_slider()
    controls.side_by_side(degree, penalty, mo.Html(""))
    return degree, penalty


@app.cell
def _(points):
    mo.stop(points.obstacle, controls.obstacle("degrees", points))
    curves = DegreeLesson(points)
    return (curves,)


@app.cell
def _(curves, degree, penalty):
    curves.at(int(degree.number), int(penalty.number))
    return


@app.cell(hide_code=True)
def _():
    mo.md("""
    ## 5. Make two predictors alike

    This part has points of its own, made as y = 1 + 2 x1 + 3 x2 + noise. As x2 becomes a copy of x1, the data cannot
    tell which of them matters, and each slope's interval widens by the square root of its variance inflation factor
    (VIF). The arithmetic suffers too: the normal equation loses digits twice as fast as QR, while suora's default
    adds precision when it must.
    """)
    return


@app.cell
def _():
    twins = CollinearityLesson()
    nines = controls.collinearity_slider()
    mo.vstack([nines])
    return nines, twins


@app.cell
def _(nines, twins):
    twins.at(nines.number)
    return


if __name__ == "__main__":
    app.run()
