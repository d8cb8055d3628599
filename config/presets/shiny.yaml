# Shiny for Python. One browser is one session.
sessions:
  preset: browser
recognize: [GET /**/lib/*/shiny.js, GET /**/lib/*/shiny.min.js]
example_command: shiny run app.py --port {port}
