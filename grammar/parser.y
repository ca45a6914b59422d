/* The grammar. It stops at the first error; parse.c finds a place to start it again. */
%require "3.6"
%expect 0
%define api.pure full
%define api.prefix {grammar_}
%define api.token.prefix {TOKEN_}
%define api.value.type union
%define api.location.type {Span}
%define parse.error custom
%locations
%param {Parser *parser}

%code requires {
#include "grammar/parsing.h"
}

%code provides {
#define TOKEN_error TOKEN_GRAMMAR_error /* a fault that has been reported */
int grammar_lex(GRAMMAR_STYPE *value, Span *span, Parser *parser);
}

%code {
#include "runtime/base/text.h"

#define YYMALLOC(bytes) arena_alloc(parser->arena, bytes)
#define YYFREE(memory) (void)(memory)
#define YYMAXDEPTH (64 * MAX_NESTING)
#define YYLLOC_DEFAULT(whole, parts, count)                                                        \
  ((whole) = (Span){(count) ? YYRHSLOC(parts, 1).start : YYRHSLOC(parts, 0).end,                   \
                    YYRHSLOC(parts, count).end})

#define CHAIN(left, op, right, span) extend_chain(parser, left, OPERATOR_##op, right, span)

static void yyerror(const Span *span, Parser *parser, const char *message) {
  (void)span;
  report_token(parser, message, NULL);
}
}

%token END 0
%token <NameId> NAME "a name" KERNEL "'kernel'" MAX "'max'" MIN "'min'"
%token <int64_t> INTEGER
%token <double> REAL
%token FN "'fn'" LET "'let'" INOUT "'inout'" FOR "'for'" IF "'if'" TRUE FALSE
%token ARROW "'->'" ADD_ASSIGN "'+='" SUBTRACT_ASSIGN "'-='" ELLIPSIS "'...'" FOREIGN RESUME_BODY

%right '?' ':'
%left OR
%left AND
%left '<' LESS_EQUAL '>' GREATER_EQUAL EQUAL NOT_EQUAL
%left '|'
%left '^'
%left '&'
%left SHIFT_LEFT SHIFT_RIGHT
%left '+' '-'
%left '*' '/' FLOOR_DIVIDE '%'
%precedence UNARY
%right POWER

%type <NameId> word
%type <Node *> name named extra type dimension place call argument atom condition
%type <ParsedTerm> expr
%type <Operator> prefix
%type <NodeList> names formals declared extras dimensions places subscripts arguments exprs
%type <StatementSyntax> statement loop
%type <StatementSyntaxKind> assignment
%type <StatementList> lets statements closed open
%type <ParameterSyntax> parameter
%type <ParameterList> parameters inputs outputs

%%

start: items | resumed items;
resumed: RESUME_BODY statements '}' | RESUME_BODY resumed semicolon statements '}';
items: %empty | items function | items kernel;

semicolon: %empty | ';';
close_round: ')' | ',' ')';
close_square: ']' | ',' ']';

word: NAME | KERNEL | MAX | MIN;
name: word { $$ = make_leaf(parser, NODE_NAME, @1); $$->name = $1; };
names
  : name           { $$ = append_node((NodeList){0}, $1); }
  | names ',' name { $$ = append_node($1, $3); };

function: FN name formals '=' lets expr semicolon
  { add_function(parser, (FunctionSyntax){$name, $formals.first, $lets.first, $expr.node}); };
formals: '(' ')' { $$ = (NodeList){0}; } | '(' names close_round { $$ = $2; };
lets
  : %empty { $$ = (StatementList){0}; }
  | lets LET name '=' expr ';'
    { $$ = append_statement(parser, $1, (StatementSyntax){.target = $name, .value = $expr.node}); };

kernel: KERNEL name declared inputs outputs '{' statements '}' {
  add_kernel(parser, (KernelSyntax){$name, @$, $declared.first, join_parameters($inputs, $outputs),
                                    $statements.first});
};
declared: %empty { $$ = (NodeList){0}; } | '[' extras close_square { $$ = $2; };
extras
  : extra            { $$ = append_node((NodeList){0}, $1); }
  | extras ',' extra { $$ = append_node($1, $3); };
extra: name | named;
named: name '=' expr { $$ = apply_name($1, NODE_NAMED, $3.node, @$); };

inputs: '(' ')' { $$ = (ParameterList){0}; } | '(' parameters close_round { $$ = $2; };
outputs: %empty { $$ = (ParameterList){0}; } | ARROW inputs { $$ = $2; };
parameters
  : parameter                { $$ = append_parameter(parser, (ParameterList){0}, $1); }
  | parameters ',' parameter { $$ = append_parameter(parser, $1, $3); };
parameter
  : name ':' type       { $$ = (ParameterSyntax){$name, $type, .span = @$}; }
  | INOUT name ':' type { $$ = (ParameterSyntax){$name, $type, .inout = true, .span = @$}; };
type
  : name
  | name '[' ']'                     { $$ = make_read(parser, $1, NULL, @$); }
  | name '[' dimensions close_square { $$ = make_read(parser, $1, $3.first, @$); };
dimensions
  : dimension                { $$ = append_node((NodeList){0}, $1); }
  | dimensions ',' dimension { $$ = append_node($1, $3); };
dimension
  : expr          { $$ = $1.node; }
  | ELLIPSIS name { $$ = make_parent(parser, NODE_AXES, $2, @$); };

/* An open list ends with an assignment, which a `for` may still make an update. The list takes that
   `for`, since only the token after its binder tells an update from a loop. */
statements: closed | open;
open: statements place assignment expr {
  $$ = append_statement(parser, $1, (StatementSyntax){$3, {@2.start, @4.end}, $2, .value = $4.node});
};
closed
  : %empty                         { $$ = (StatementList){0}; }
  | statements statement semicolon { $2.span = @2; $$ = append_statement(parser, $1, $2); }
  | closed loop semicolon          { $$ = append_statement(parser, $1, $2); }
  | open loop semicolon            { $$ = append_statement(parser, $1, $2); }
  | open ';'
  | open FOR exprs condition semicolon {
    $$ = $1;
    $$.last->binders = $exprs.first;
    $$.last->condition = $condition;
    $$.last->span.end = @condition.end;
  };
statement
  : LET places '=' expr { $$ = (StatementSyntax){STATEMENT_LET, .target = $2.first, .value = $4.node}; }
  | call                { $$ = (StatementSyntax){STATEMENT_CALL, .value = $1}; }
  | place ',' places '=' expr
    { $1->next = $3.first; $$ = (StatementSyntax){STATEMENT_ASSIGN, .target = $1, .value = $5.node}; };
loop: FOR exprs '{' nest statements '}' {
  parser->open_operators--;
  $$ = (StatementSyntax){STATEMENT_LOOP, @$, .binders = $exprs.first, .body = $statements.first};
};
assignment
  : '='             { $$ = STATEMENT_ASSIGN; }
  | ADD_ASSIGN      { $$ = STATEMENT_ADD; }
  | SUBTRACT_ASSIGN { $$ = STATEMENT_SUBTRACT; }
  | MAX '='         { $$ = STATEMENT_MAX; }
  | MIN '='         { $$ = STATEMENT_MIN; };
condition: %empty { $$ = NULL; } | IF expr { $$ = $2.node; };

places
  : place            { $$ = append_node((NodeList){0}, $1); }
  | places ',' place { $$ = append_node($1, $3); };
place
  : name
  | name '[' ']'    { $$ = make_read(parser, $1, NULL, @$); }
  | name subscripts { $$ = make_read(parser, $1, $2.first, @$); };

subscripts: '[' exprs close_square { $$ = $2; };
exprs
  : expr           { $$ = append_node((NodeList){0}, $1.node); }
  | exprs ',' expr { $$ = append_node($1, $3.node); };

call
  : name '(' ')'                   { $$ = apply_name($1, NODE_CALL, NULL, @$); }
  | name '(' arguments close_round { $$ = apply_name($1, NODE_CALL, $3.first, @$); };
arguments
  : argument               { $$ = append_node((NodeList){0}, $1); }
  | arguments ',' argument { $$ = append_node($1, $3); };
argument: expr { $$ = $1.node; } | named;

atom
  : INTEGER           { $$ = make_leaf(parser, NODE_INTEGER, @1); $$->integer = $1; }
  | REAL              { $$ = make_leaf(parser, NODE_REAL, @1); $$->real = $1; }
  | TRUE              { $$ = make_leaf(parser, NODE_BOOL, @1); $$->integer = 1; }
  | FALSE             { $$ = make_leaf(parser, NODE_BOOL, @1); }
  | '(' expr ')'      { $$ = $2.node; }
  | place
  | call
  | subscripts        { $$ = make_parent(parser, NODE_TABLE, $1.first, @$); }
  | subscripts subscripts { $$ = make_pick(parser, $1, $2.first, @$); }
  | name subscripts '(' exprs close_round
    { $$ = make_reduction(parser, $1, $2.first, $4.first, @$); };

/* Each rule that passes through this counts itself out again when it is done. */
nest: %empty { if (!nest_operator(parser)) YYABORT; };

prefix
  : '-' { $$ = OPERATOR_NEGATE; }
  | '!' { $$ = OPERATOR_NOT; }
  | '~' { $$ = OPERATOR_BIT_NOT; };

expr
  : atom                         { $$ = (ParsedTerm){$1, NULL}; }
  | prefix nest expr %prec UNARY { $$ = make_unary(parser, $1, @$, $3.node); }
  | expr POWER nest expr
    { $$ = make_operation(parser, NODE_POWER, @$, $1.node, $4.node, NULL); }
  | expr '?' nest expr ':' expr
    { $$ = make_operation(parser, NODE_CHOICE, @$, $1.node, $4.node, $6.node); }
  | expr OR expr            { $$ = CHAIN($1, OR, $3, @$); }
  | expr AND expr           { $$ = CHAIN($1, AND, $3, @$); }
  | expr '<' expr           { $$ = CHAIN($1, LESS, $3, @$); }
  | expr LESS_EQUAL expr    { $$ = CHAIN($1, LESS_EQUAL, $3, @$); }
  | expr '>' expr           { $$ = CHAIN($1, GREATER, $3, @$); }
  | expr GREATER_EQUAL expr { $$ = CHAIN($1, GREATER_EQUAL, $3, @$); }
  | expr EQUAL expr         { $$ = CHAIN($1, EQUAL, $3, @$); }
  | expr NOT_EQUAL expr     { $$ = CHAIN($1, NOT_EQUAL, $3, @$); }
  | expr '|' expr           { $$ = CHAIN($1, BIT_OR, $3, @$); }
  | expr '^' expr           { $$ = CHAIN($1, BIT_XOR, $3, @$); }
  | expr '&' expr           { $$ = CHAIN($1, BIT_AND, $3, @$); }
  | expr SHIFT_LEFT expr    { $$ = CHAIN($1, SHIFT_LEFT, $3, @$); }
  | expr SHIFT_RIGHT expr   { $$ = CHAIN($1, SHIFT_RIGHT, $3, @$); }
  | expr '+' expr           { $$ = CHAIN($1, ADD, $3, @$); }
  | expr '-' expr           { $$ = CHAIN($1, SUBTRACT, $3, @$); }
  | expr '*' expr           { $$ = CHAIN($1, MULTIPLY, $3, @$); }
  | expr '/' expr           { $$ = CHAIN($1, DIVIDE, $3, @$); }
  | expr FLOOR_DIVIDE expr  { $$ = CHAIN($1, FLOOR_DIVIDE, $3, @$); }
  | expr '%' expr           { $$ = CHAIN($1, MODULO, $3, @$); };

%%

// What a person would say is missing. Operators, which could follow any expression, go unsaid.
static const char *describe_expected(Arena *arena, const bool *expected) {
  if (expected[YYSYMBOL_INTEGER]) return "an expression";
  if (expected[YYSYMBOL_YYEOF]) return "'kernel' or 'fn'";
  if (expected[YYSYMBOL_LET]) return "a statement or '}'";
  if (expected[YYSYMBOL_NAME]) return "a name";
  if (expected[YYSYMBOL_ADD_ASSIGN]) return "'=', '+=', '-=', 'max=' or 'min='";
  Text text = {.arena = arena};
  for (yysymbol_kind_t symbol = 0; symbol < YYNTOKENS; symbol++) {
    const char *name = yysymbol_name(symbol);
    bool is_operator = symbol >= YYSYMBOL_OR && symbol <= YYSYMBOL_POWER;
    if (expected[symbol] && !is_operator && name[1] != '?')
      text_printf(&text, "%s%s", text.length ? " or " : "", name);
  }
  return text_string(&text);
}

static int yyreport_syntax_error(const yypcontext_t *context, Parser *parser) {
  yysymbol_kind_t symbols[YYNTOKENS];
  bool expected[YYNTOKENS] = {0};
  int count = yypcontext_expected_tokens(context, symbols, YYNTOKENS);
  for (int i = 0; i < count; i++) expected[symbols[i]] = true;
  report_unexpected(parser, describe_expected(parser->arena, expected));
  return 0;
}
