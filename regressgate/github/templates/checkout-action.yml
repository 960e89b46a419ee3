      <% if local %>
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      <% endif %>
