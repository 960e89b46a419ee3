      - uses: actions/setup-python@v6
        with:
          python-version: "<< python >>"
      <% if install %>
      - run: << install >>
        <% if directory != "." %>
        working-directory: << directory | scalar >>
        <% endif %>
      <% else %>
      # Install what your workloads import here, such as: - run: pip install torch
      <% endif %>
